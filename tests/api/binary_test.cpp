// The slots of TensorRT-RTX, by the numbers that its headers give. tests/binaries has the others.

#include "api/foreign.h"
#include "api/tensorrt_fixture.h"

namespace api_test {
namespace {

class Binary : public TensorRt {
 protected:
  /// Deleted through the virtual destructor, which is where NVIDIA's headers have it.
  template <class Interface>
  Foreign keep(Foreign made) {
    if (!made.object) throw std::runtime_error(logger.errors);
    kept_.emplace_back(static_cast<Interface*>(made.object));
    return made;
  }
  ~Binary() override {
    while (!kept_.empty()) kept_.pop_back();
  }

  void* input(const Dims& dims) {
    return its_network.call(/*addInput*/ 2, "x", DataType::kFLOAT, &dims).object;
  }

  void* scalar(DataType type, const void* value) {
    const Dims none{};
    return its_network.call(/*addConstant*/ 23, &none, Weights{type, value, 1}).output();
  }

  Foreign build_engine(void* output = nullptr) {
    if (output) {
      Foreign{output}.call<void>(/*setName*/ 2, "y");
      its_network.call<void>(/*markOutput*/ 3, output);
    }
    const Foreign plan = keep<IHostMemory>(
        its_builder.call(/*buildSerializedNetwork*/ 11, its_network.object, its_config.object));
    return keep<ICudaEngine>(its_runtime.call(
        /*deserializeCudaEngine*/ 3, plan.call<void*>(/*data*/ 2), plan.call<size_t>(/*size*/ 3)));
  }

  Foreign context_of(Foreign its_engine) {
    return keep<IExecutionContext>(its_engine.call(/*createExecutionContext*/ 5, 0));
  }

  static Floats infer(Foreign its_context, const Floats& values) {
    const auto size = its_context.call<int64_t>(/*getMaxOutputSize*/ 33, "y");
    if (size < 0) return {};
    const Buffer x(values), y(size);
    its_context.call<bool>(/*setTensorAddress*/ 23, "x", x.get());
    its_context.call<bool>(/*setTensorAddress*/ 23, "y", y.get());
    const bool ran = its_context.call<bool>(/*enqueueV3*/ 36, cudaStream_t{});
    return ran ? y.read(size / sizeof(float)) : Floats();
  }

 private:
  std::vector<std::shared_ptr<void>> kept_;

 protected:
  Foreign its_builder{builder.get()};
  Foreign its_runtime{runtime.get()};
  Foreign its_network = keep<INetworkDefinition>(its_builder.call(/*createNetworkV2*/ 6, 1U));
  Foreign its_config = keep<IBuilderConfig>(its_builder.call(/*createBuilderConfig*/ 5));
};

TEST_F(Binary, RunsAParsedModelWithARuntimeConfig) {
  const auto its_parser = own(
      nvonnxparser::createParser(*static_cast<INetworkDefinition*>(its_network.object), logger));
  const std::string model = dense_model();
  ASSERT_TRUE(its_parser->parse(model.data(), model.size()));
  its_config.call<void>(/*setMemoryPoolLimit*/ 32, MemoryPoolType::kWORKSPACE, size_t{1} << 33);
  EXPECT_EQ(its_config.call<size_t>(/*getMemoryPoolLimit*/ 33, 0), size_t{1} << 33);

  const Foreign its_engine = build_engine();
  EXPECT_STREQ(its_engine.call<const char*>(/*getIOTensorName*/ 27, 1), "y");
  EXPECT_EQ(sizes(its_engine.call<Dims>(/*getTensorShape*/ 15, "y")), (Ints{-1, 3}));
  EXPECT_EQ(its_engine.call<int32_t>(/*getTensorVectorizedDim, without a profile*/ 24, "y"), -1);

  const Foreign settings = keep<IRuntimeConfig>(its_engine.call(/*createRuntimeConfig*/ 48));
  const Foreign cache = keep<IRuntimeCache>(settings.call(/*createRuntimeCache*/ 5));
  EXPECT_TRUE(settings.call<bool>(/*setRuntimeCache*/ 6, cache.object));
  EXPECT_TRUE(settings.call<bool>(/*setCudaGraphStrategy*/ 10, 1));
  const Foreign its_context =
      keep<IExecutionContext>(its_engine.call(/*createExecutionContext*/ 47, settings.object));
  EXPECT_EQ(its_context.call(/*getEngine*/ 7).object, its_engine.object);
  EXPECT_EQ(its_context.call(/*getRuntimeConfig*/ 49).call<int32_t>(/*getCudaGraphStrategy*/ 11),
            1);

  const Dims2 shape(2, 2);
  EXPECT_TRUE(its_context.call<bool>(/*setInputShape*/ 20, "x", &shape));
  EXPECT_EQ(infer(its_context, kDenseInput), kDenseOutput);
}

TEST_F(Binary, LayersHaveTheTablesOfTheirClassHoweverTheyAreReached) {
  auto& definition = *static_cast<INetworkDefinition*>(its_network.object);
  definition.addShuffle(*static_cast<ITensor*>(input(Dims2(2, 3))));

  const Foreign layer = its_network.call(/*getLayer*/ 13, 0);
  EXPECT_EQ(layer.call<LayerType>(/*getType*/ 2), LayerType::kSHUFFLE);
  const Permutation swap{{1, 0}};
  layer.derived(1).call<void>(/*setFirstTranspose*/ 2, &swap);
  EXPECT_EQ(layer.derived(1).call<const Permutation*>(/*getFirstTranspose*/ 3)->order[0], 1);
  EXPECT_EQ(infer(context_of(build_engine(layer.output())), {1, 2, 3, 4, 5, 6}),
            (Floats{1, 4, 2, 5, 3, 6}));
}

// y = -(8 x): three doublings in a loop, then the second branch of a conditional.
TEST_F(Binary, BuildsLoopsAndConditionals) {
  const int32_t three = 3;
  const bool no = false;
  const Foreign loop = its_network.call(/*addLoop*/ 40);
  loop.call(/*addTripLimit*/ 3, scalar(DataType::kINT32, &three), TripLimit::kCOUNT);
  const Foreign state = loop.call(/*addRecurrence*/ 2, input(Dims2(1, 2)));
  const Foreign doubled = its_network.call(/*addElementWise*/ 9, state.output(), state.output(),
                                           ElementWiseOperation::kSUM);
  state.call<void>(/*setInput*/ 9, 1, doubled.output());
  const Foreign last = loop.call(/*addLoopOutput*/ 5, state.output(), LoopOutput::kLAST_VALUE, 0);
  EXPECT_EQ(last.derived(1).call(/*getLoop*/ 2).object, loop.object);
  EXPECT_EQ(last.derived(2).call<LoopOutput>(/*getLoopOutput*/ 2), LoopOutput::kLAST_VALUE);

  const Foreign branch = its_network.call(/*addIfConditional*/ 47);
  branch.call(/*setCondition*/ 2, scalar(DataType::kBOOL, &no));
  void* const inside = branch.call(/*addInput*/ 3, last.output()).output();
  const auto unary = [&](UnaryOperation operation) {
    return its_network.call(/*addUnary*/ 10, inside, operation).output();
  };
  const Foreign chosen =
      branch.call(/*addOutput*/ 4, unary(UnaryOperation::kABS), unary(UnaryOperation::kNEG));
  EXPECT_EQ(chosen.derived(1).call(/*getConditional*/ 2).object, branch.object);
  EXPECT_EQ(infer(context_of(build_engine(chosen.output())), {1, 5}), (Floats{-8, -40}));
}

TEST_F(Binary, ASlotThatIsNotServedSaysSoAndFails) {
  void* const x = input(Dims2(1, 2));
  EXPECT_EQ(its_network.call(/*addDistCollective*/ 85, x, 0, 0, int64_t{0}, x, int64_t{0}).object,
            nullptr);
  EXPECT_TRUE(logged({"INetworkDefinition::addDistCollective"}));

  const Foreign its_engine = build_engine(its_network.call(/*addIdentity*/ 24, x).output());
  EXPECT_FALSE(its_engine.call<bool>(/*unloadWeights*/ 54));
  EXPECT_TRUE(logged({"ICudaEngine::unloadWeights", "does not have"}));
  EXPECT_EQ(infer(context_of(its_engine), {1, 2}), (Floats{1, 2}));
}

TEST_F(Binary, TheTablesEndWithTheSlotsOfLaterReleases) {
  EXPECT_TRUE(its_config.call<bool>(/*setBuildRoute*/ 59, "-tile=2"));
  EXPECT_STREQ(its_config.call<const char*>(/*getBuildRoute*/ 60), "-tile=2");
  EXPECT_TRUE(mentions(logger.warnings, {"'-tile=2' has no effect"}));
  EXPECT_TRUE(mentions(its_config.call<const char*>(/*getAllBuildRoutes*/ 61), {"tuner_options"}));

  its_runtime.call<void>(/*setDeferredWeightsLoading*/ 25, true);
  EXPECT_TRUE(its_runtime.call<bool>(/*getDeferredWeightsLoading*/ 26));
  const Foreign its_engine =
      build_engine(its_network.call(/*addIdentity*/ 24, input(Dims2(1, 2))).output());
  EXPECT_FALSE(its_engine.call<bool>(/*areWeightsLoaded*/ 51));
}

TEST_F(Binary, ALaterParserIsNotTakenToAskForSupport) {
  const auto its_parser = own(static_cast<nvonnxparser::IParser*>(
      createNvOnnxParser_INTERNAL(its_network.object, &logger, 200)));
  call_slot<void>(its_parser.get(), /*setRefitObserver*/ 23, nullptr);
  EXPECT_EQ(logger.errors, "");
  call_slot<void>(its_parser.get(), /*setRefitObserver*/ 23, &logger);
  EXPECT_TRUE(logged({"IParser::setRefitObserver"}));
}

}  // namespace
}  // namespace api_test
