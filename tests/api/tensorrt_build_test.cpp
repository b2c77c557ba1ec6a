#include <algorithm>
#include <thread>

#include "api/tensorrt_fixture.h"
#include "kiln/kiln.h"

namespace api_test {
namespace {

using Factories = TensorRt;
using Parser = TensorRt;
using Network = TensorRt;
using Profiles = TensorRt;
using Builder = TensorRt;
using Select = OptProfileSelector;

TEST_F(Factories, ServeOnlyCallersWhoseLayoutsTheyKnow) {
  EXPECT_EQ(getInferLibVersion(), NV_TENSORRT_VERSION);
  // Programs that load the library themselves pass this version.
  EXPECT_TRUE(
      own(static_cast<IRuntime*>(createInferRuntime_INTERNAL(&logger, NV_TENSORRT_VERSION))));
  for (const int32_t other : {8601, 10400, 10800, 101700, 110200, 120000}) {
    testing::internal::CaptureStderr();
    EXPECT_EQ(createInferBuilder_INTERNAL(&logger, other), nullptr);
    EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), {"recompile"}));
  }
  testing::internal::CaptureStderr();
  EXPECT_EQ(createNvOnnxParser_INTERNAL(nullptr, &logger, NV_ONNX_PARSER_VERSION), nullptr);
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), {"network is null"}));
}

TEST_F(Factories, ReportTheVersionThatIsChosen) {
  for (const auto& [text, number] : {std::pair{"10.10.0", 101000},
                                     {"11.1", 110100},
                                     {"10.3.2.26", 100302},
                                     {"10", 101699},
                                     {"10.x", 101699},
                                     {"10.-1", 101699},
                                     {"", 101699}}) {
    const ScopedVariable chosen("KILN_TENSORRT_VERSION", text);
    EXPECT_EQ(getInferLibVersion(), number) << text;
    EXPECT_EQ(getInferLibMinorVersion(), number / 100 % 100) << text;
  }
}

TEST_F(Parser, NeedsNeitherItselfNorTheBytesAfterwards) {
  std::string model = dense_model();
  ASSERT_TRUE(parse(model));
  model.assign(model.size(), 0);
  parser.reset();
  load();
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
}

TEST_F(Parser, OutlivesTheBuilder) {
  builder.reset();
  EXPECT_TRUE(parse(dense_model()));
  EXPECT_FALSE(parser->supportsOperator("Unheard"));
}

TEST_F(Builder, AcceptsAnyInternalLibraryPath) {
  EXPECT_TRUE(setInternalLibraryPath("/nowhere"));
  EXPECT_FALSE(setInternalLibraryPath(nullptr));
}

TEST_F(Parser, KeepsErrorsUntilTheyAreCleared) {
  EXPECT_FALSE(parser->parseFromFile("no such.onnx", 0));
  EXPECT_FALSE(parse(dense_model().substr(0, 40)));
  EXPECT_FALSE(parser->parse(nullptr, 3));
  ASSERT_EQ(parser->getNbErrors(), 3);
  EXPECT_TRUE(mentions(parser->getError(0)->desc(), {"no such.onnx"}));
  EXPECT_EQ(parser->getError(1)->code(), nvonnxparser::ErrorCode::kMODEL_DESERIALIZE_FAILED);
  EXPECT_EQ(parser->getError(1)->node(), -1);
  EXPECT_EQ(parser->getError(3), nullptr);
  EXPECT_TRUE(logged({"IParser::parseFromFile", "null", "no error 3"}));

  parser->clearErrors();
  EXPECT_TRUE(parser->parseFromFile(TemporaryFile(dense_model()).path().c_str(), 0));
  EXPECT_EQ(parser->getNbErrors(), 0);
  EXPECT_EQ(network->getNbLayers(), 3);
}

TEST_F(Parser, ListsEveryUnsupportedNode) {
  const std::string model = OnnxModel()
                                .input("x", OnnxModel::kFloat, {"2"})
                                .node("Relu", {"x"}, "a")
                                .node("Frobnicate", {"a"}, "b")
                                .node("Twiddle", {"b"}, "c")
                                .node("Neg", {"c"}, "y")
                                .output("y")
                                .bytes();
  EXPECT_TRUE(parser->supportsOperator("Relu"));
  EXPECT_FALSE(parser->supportsOperator("Twiddle"));
  SubGraphCollection_t runs;
  EXPECT_FALSE(parser->supportsModel(model.data(), model.size(), runs));
  EXPECT_EQ(runs, (SubGraphCollection_t{{{0}, true}, {{1, 2}, false}, {{3}, true}}));
  int64_t length = 0;
  const int64_t* const nodes = parser->getSubgraphNodes(1, length);
  EXPECT_EQ(Ints(nodes, nodes + length), (Ints{1, 2}));

  ASSERT_EQ(parser->getNbErrors(), 2);
  const nvonnxparser::IParserError& error = *parser->getError(1);
  EXPECT_EQ(error.code(), nvonnxparser::ErrorCode::kUNSUPPORTED_NODE);
  EXPECT_EQ(error.node(), 2);
  EXPECT_STREQ(error.nodeName(), "c_node");
  EXPECT_STREQ(error.nodeOperator(), "Twiddle");
  EXPECT_TRUE(logged({"Frobnicate", "Twiddle"}));
}

TEST_F(Parser, SupportsNoModelWhoseShapesClash) {
  const std::string model = OnnxModel()
                                .input("x", OnnxModel::kFloat, {"2", "3"})
                                .node("MatMul", {"x", "x"}, "y")
                                .output("y")
                                .bytes();
  EXPECT_FALSE(parser->supportsModelV2(model.data(), model.size()));
  EXPECT_FALSE(parser->isSubgraphSupported(0));
  EXPECT_TRUE(logged({"y_node"}));
  EXPECT_FALSE(builder->isNetworkSupported(*network, *config));
  EXPECT_TRUE(logged({"y_node"}));
  EXPECT_EQ(sizes(network->getOutput(0)->getDimensions()), kNoShape);
  EXPECT_TRUE(logged({"y_node"}));
}

TEST_F(Parser, ReplacesInitializers) {
  const std::string model = dense_model();
  const Floats bias = {0, 10, 20};
  EXPECT_FALSE(parser->loadInitializer("b", bias.data(), 12));
  EXPECT_TRUE(logged({"loadModelProto"}));
  ASSERT_TRUE(parser->loadModelProto(model.data(), model.size()));
  EXPECT_FALSE(parser->loadInitializer("x", bias.data(), 12));
  EXPECT_FALSE(parser->loadInitializer("b", bias.data(), 8));
  EXPECT_TRUE(logged({"initializer 'x'", "'b'", "12 bytes"}));
  ASSERT_TRUE(parser->loadInitializer("b", bias.data(), 12));
  ASSERT_TRUE(parser->parseModelProto());
  load();
  EXPECT_EQ(run(*context, {1, 2}), (Floats{1, 14, 21}));
}

TEST_F(Network, InfersOutputsFromEditedInputs) {
  ASSERT_TRUE(parse(dense_model()));
  ITensor& x = *network->getInput(0);
  ITensor& y = *network->getOutput(0);
  EXPECT_EQ(&network->getBuilder(), builder.get());
  EXPECT_TRUE(x.isNetworkInput() && y.isNetworkOutput() && !x.isNetworkOutput());
  EXPECT_STREQ(x.getDimensionName(0), "batch");
  EXPECT_EQ(x.getDimensionName(1), nullptr);
  EXPECT_EQ(sizes(y.getDimensions()), (Ints{-1, 3}));

  x.setDimensions(Dims2(2, 2));
  x.setName("pixels");
  y.setName("scores");
  network->setName("tiny");
  EXPECT_EQ(sizes(y.getDimensions()), (Ints{2, 3}));
  load();
  EXPECT_STREQ(engine->getName(), "tiny");
  EXPECT_EQ(sizes(engine->getTensorShape("pixels")), (Ints{2, 2}));
  EXPECT_EQ(engine->getTensorIOMode("scores"), TensorIOMode::kOUTPUT);
}

TEST_F(Network, MarksAnInnerTensorAsTheOutput) {
  ASSERT_TRUE(parse(dense_model()));
  auto& product = const_cast<ITensor&>(*parser->getLayerOutputTensor("product_node", 0));
  network->unmarkOutput(*network->getOutput(0));
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"no outputs"}));
  network->markOutput(product);
  EXPECT_EQ(network->getOutput(0), &product);
  load();
  EXPECT_EQ(run(*context, {5, 3}), (Floats{5, 6, -2}));
}

TEST_F(Network, ChangesTheTypesThatTheCallerSees) {
  ASSERT_TRUE(parse(dense_model("1")));
  network->getInput(0)->setType(DataType::kUINT8);
  network->getOutput(0)->setType(DataType::kDOUBLE);
  EXPECT_EQ(network->getOutput(0)->getType(), DataType::kDOUBLE);
  load();
  EXPECT_EQ(engine->getTensorDataType("x"), DataType::kUINT8);
  const Buffer x(std::vector<uint8_t>{1, 200}), y(24);
  void* const bindings[] = {x.get(), y.get()};
  ASSERT_TRUE(context->executeV2(bindings));
  EXPECT_EQ(y.read<double>(3), (std::vector<double>{2, 400, 199}));
}

TEST_F(Network, TiesDimensionsThatShareAName) {
  ITensor& a = *network->addInput("a", DataType::kINT32, Dims{1, {-1}});
  ITensor& b = *network->addInput("b", DataType::kINT32, Dims{1, {-1}});
  a.setDimensionName(0, "n");
  b.setDimensionName(0, "n");
  network->markOutput(a);
  load();
  EXPECT_TRUE(context->setInputShape("a", Dims{1, {2}}));
  EXPECT_TRUE(context->setInputShape("b", Dims{1, {3}}));
  EXPECT_EQ(context->inferShapes(0, nullptr), -1);
  EXPECT_TRUE(logged({"'a'", "'b'"}));

  // The output has its input's name, and the two setters tell them apart.
  const Buffer in(std::vector<int32_t>{4, 5}), out(8);
  context->setInputShape("b", Dims{1, {2}});
  context->setInputTensorAddress("a", in.get());
  context->setInputTensorAddress("b", in.get());
  context->setOutputTensorAddress("a", out.get());
  ASSERT_TRUE(context->enqueueV3(nullptr));
  EXPECT_EQ(out.read<int32_t>(2), (std::vector<int32_t>{4, 5}));
}

TEST_F(Network, ReportsMisuseAndStaysAsItWas) {
  ASSERT_TRUE(parse(dense_model()));
  ITensor& x = *network->getInput(0);
  EXPECT_EQ(network->getInput(1), nullptr);
  EXPECT_EQ(network->getOutput(-1), nullptr);
  EXPECT_EQ(network->addInput(nullptr, DataType::kFLOAT, Dims2(1, 1)), nullptr);
  EXPECT_EQ(network->addInput("z", DataType{40}, Dims2(1, 1)), nullptr);
  EXPECT_EQ(network->addInput("z", DataType::kFLOAT, Dims{9, {}}), nullptr);
  EXPECT_TRUE(logged({"no input 1", "no output -1", "null", "40", "nbDims is 9"}));
  x.setName("y");
  EXPECT_TRUE(logged({"'y'"}));
  x.setDimensions(Dims2(-2, 2));
  x.setAllowedFormats(0);
  EXPECT_TRUE(logged({"below -1", "setAllowedFormats"}));
  own(builder->createNetworkV2(0))->markOutput(x);
  EXPECT_EQ(builder->createNetworkV2(1U << 9), nullptr);
  EXPECT_TRUE(logged({"another network", "0x200"}));
  load();
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
}

TEST_F(Profiles, AreCheckedAsTheyAreFilled) {
  IOptimizationProfile& profile = *builder->createOptimizationProfile();
  EXPECT_EQ(sizes(profile.getDimensions("x", Select::kMIN)), kNoShape);
  EXPECT_EQ(profile.getNbShapeValues("x"), -1);
  EXPECT_TRUE(profile.setDimensions("x", Select::kMIN, Dims2(3, 2)));
  EXPECT_FALSE(profile.setDimensions("x", Select::kOPT, Dims3(1, 1, 2)));
  EXPECT_FALSE(profile.setDimensions("x", Select::kOPT, Dims2(-1, 2)));
  EXPECT_FALSE(profile.setDimensions("x", Select{3}, Dims2(1, 2)));
  EXPECT_FALSE(profile.setExtraMemoryTarget(2));
  EXPECT_EQ(config->addOptimizationProfile(&profile), -1);
  EXPECT_EQ(config->addOptimizationProfile(nullptr), -1);
  EXPECT_TRUE(logged({"another selector", "negative", "3 is not", "0 to 1", "kMAX", "null"}));

  profile.setDimensions("x", Select::kOPT, Dims2(2, 2));
  profile.setDimensions("x", Select::kMAX, Dims2(4, 2));
  EXPECT_FALSE(profile.isValid());
  profile.setDimensions("x", Select::kMIN, Dims2(1, 2));
  EXPECT_TRUE(profile.isValid());
  EXPECT_EQ(config->addOptimizationProfile(&profile), 0);
}

TEST_F(Profiles, MustFitTheNetwork) {
  ASSERT_TRUE(parse(dense_model()));
  add_profile("image", Dims2(1, 2), Dims2(4, 2));
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"'image'"}));
  config->reset();
  add_profile("x", Dims2(1, 5), Dims2(4, 5));
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"'x'"}));
}

TEST_F(Profiles, AreChosenByASessionToFitItsInputs) {
  ASSERT_TRUE(parse(dense_model()));
  add_profile("x", Dims2(1, 2), Dims2(1, 2));
  add_profile("x", Dims2(2, 2), Dims2(4, 2));
  const std::string plan = build();
  kiln::Options options;
  options.cache_folder = "";
  const kiln::Session session = *kiln::Session::open({plan.data(), plan.size()}, options);
  for (const int64_t rows : {3, 1, 4, 5}) {
    const auto outputs = session.run({{"x", kiln::Tensor({rows, 2}, Floats(2 * rows))}});
    EXPECT_EQ(static_cast<bool>(outputs), rows <= 4);
  }
}

TEST_F(Builder, LowersPrecisionWhateverTheNetworksFlags) {
  const float q = 1 + 0x1p-9F + 0x1p-13F;
  network = own(builder->createNetworkV2(bit(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH)));
  parser = own(nvonnxparser::createParser(*network, logger));
  EXPECT_EQ(config->getFlags(), bit(BuilderFlag::kTF32));
  config->clearFlag(BuilderFlag::kTF32);
  load(dense_model());
  EXPECT_EQ(run(*context, {0, q}).at(1), 2 * q);
  config->setFlag(BuilderFlag::kBF16);
  load();
  EXPECT_EQ(run(*context, {0, q}).at(1), 2);
  config->setFlags(bit(BuilderFlag::kFP16) | bit(BuilderFlag::kSTRICT_TYPES));
  load();
  EXPECT_EQ(run(*context, {0, q}).at(1), 2 + 0x1p-8F);
}

TEST_F(Builder, PassesOverNothingInSilence) {
  ASSERT_TRUE(parse(dense_model()));
  const auto refuses = [&](const char* cause) {
    const bool built = !build().empty();
    config->reset();
    return built ? testing::AssertionFailure() << "it built" : logged({cause});
  };
  config->setFlag(BuilderFlag::kSAFETY_SCOPE);
  EXPECT_TRUE(refuses("kSAFETY_SCOPE"));
  config->setDefaultDeviceType(DeviceType::kDLA);
  EXPECT_FALSE(parser->setBuilderConfig(config.get()));
  EXPECT_TRUE(refuses("DLA"));
  config->setEngineCapability(EngineCapability::kSAFETY);
  EXPECT_TRUE(refuses("safety"));
  config->setFlag(BuilderFlag::kINT8);
  EXPECT_NE(build(), "");
  EXPECT_TRUE(mentions(logger.warnings, {"kINT8"}));
}

TEST_F(Builder, GivesTheEngineItsTacticSources) {
  EXPECT_FALSE(config->setTacticSources(1U << 20));
  EXPECT_TRUE(logged({"TacticSource"}));
  EXPECT_TRUE(config->setTacticSources(bit(TacticSource::kCUDNN)));
  ASSERT_TRUE(parse(dense_model()));
  engine = own(builder->buildEngineWithConfig(*network, *config));
  EXPECT_TRUE(engine->getTacticSources() & bit(TacticSource::kCUDNN));
  EXPECT_FALSE(engine->getTacticSources() & bit(TacticSource::kCUBLAS_LT));
  EXPECT_EQ(run(*own(engine->createExecutionContext()), kDenseInput), kDenseOutput);
}

TEST_F(Builder, FailsIfAStreamTakesLessThanAll) {
  struct Writer : IStreamWriter {
    int64_t write(const void* data, int64_t size) override {
      bytes.append(static_cast<const char*>(data), size = std::min(size, capacity));
      return size;
    }
    std::string bytes;
    int64_t capacity = INT64_MAX;
  } roomy, full;
  ASSERT_TRUE(parse(dense_model()));
  EXPECT_TRUE(builder->buildSerializedNetworkToStream(*network, *config, roomy));
  EXPECT_EQ(roomy.bytes, build());
  full.capacity = 100;
  EXPECT_FALSE(builder->buildSerializedNetworkToStream(*network, *config, full));
  EXPECT_TRUE(logged({"writer", "returned 100"}));
}

/// Checks the protocol as it goes.
struct Monitor : IProgressMonitor {
  struct Phase {
    std::string name;
    int steps;
    int last = -1;
  };

  void phaseStart(const char* name, const char* parent, int32_t steps) noexcept override {
    EXPECT_STREQ(parent, open.empty() ? nullptr : open.back().name.c_str());
    open.push_back({name, steps});
  }
  bool stepComplete(const char* name, int32_t step) noexcept override {
    EXPECT_EQ(name, open.back().name);
    EXPECT_TRUE(step > open.back().last && step < open.back().steps) << name << step;
    open.back().last = step;
    return ++steps_seen != cancel_at;
  }
  void phaseFinish(const char* name) noexcept override {
    EXPECT_EQ(name, open.back().name);
    open.pop_back();
  }

  std::vector<Phase> open;
  int steps_seen = 0;
  int cancel_at = 0;
};

TEST_F(Builder, CanBeCancelledAtEveryStep) {
  ASSERT_TRUE(parse(dense_model()));
  Monitor whole;
  config->setProgressMonitor(&whole);
  EXPECT_NE(build(), "");
  EXPECT_TRUE(whole.open.empty());
  ASSERT_GT(whole.steps_seen, 1);
  for (int step = 1; step <= whole.steps_seen; ++step) {
    Monitor monitor;
    monitor.cancel_at = step;
    config->setProgressMonitor(&monitor);
    EXPECT_EQ(build(), "");
    EXPECT_TRUE(logged({"cancelled"}));
    EXPECT_EQ(monitor.steps_seen, step);
    EXPECT_TRUE(monitor.open.empty());
  }
}

TEST_F(Builder, ConfigLosesNoChangeBetweenThreads) {
  const IOptimizationProfile* const profile = builder->createOptimizationProfile();
  std::vector<std::thread> threads;
  for (const BuilderFlag flag :
       {BuilderFlag::kFP16, BuilderFlag::kDEBUG, BuilderFlag::kDIRECT_IO}) {
    threads.emplace_back([&, flag] {
      for (int i = 0; i < 2000; ++i) {
        config->clearFlag(flag);
        config->addOptimizationProfile(profile);
        config->setFlag(flag);
        EXPECT_TRUE(config->getFlag(flag));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(config->getNbOptimizationProfiles(), 6000);
}

}  // namespace
}  // namespace api_test
