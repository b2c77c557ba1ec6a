// Calls the library as programs for TensorRT 10 and 11 do. The numbers of slots and of enumerators
// are those that NVIDIA's headers give.

#include "NvInferPlugin.h"
#include "api/foreign.h"
#include "api/tensorrt_fixture.h"

namespace api_test {

// Not in the unnamed namespace, where the compiler may drop methods that nothing here calls.

struct LoggerOf10 {
  virtual void log(ILogger::Severity severity, const char* message) { to->log(severity, message); }
  virtual ~LoggerOf10() = default;
  Logger* to = nullptr;
};

struct ProfilerOf10 {
  virtual void reportLayerTime(const char* /*layer*/, float /*milliseconds*/) { ++*layers; }
  virtual ~ProfilerOf10() = default;
  int* layers = nullptr;
};

struct ProfilerOf11 : IProfiler {
  void reportLayerTime(const char* /*layer*/, float /*milliseconds*/) noexcept override {
    ++*layers;
  }
  int* layers = nullptr;
};

struct OutputAllocatorOf10 : IVersionedInterface {
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IOutputAllocator", 1, 0}; }
  virtual void* reallocateOutput() { return nullptr; }
  virtual void* reallocateOutputAsync(const char*, void*, uint64_t size) {
    return memory.emplace(size).get();
  }
  virtual void notifyShape(const char*, const Dims& dims) { shape = sizes(dims); }

  std::optional<Buffer> memory;
  Ints shape;
};

namespace {

class Family : public testing::TestWithParam<int32_t> {
 protected:
  ~Family() override {
    while (!kept_.empty()) kept_.pop_back();
    // The library would otherwise go on taking this program for one of that version.
    delete createInferRuntime(logger);
  }
  void TearDown() override { EXPECT_EQ(logger.errors, ""); }

  bool is_10() const { return GetParam() < 110000; }
  int slot(int in_10, int in_11) const { return is_10() ? in_10 : in_11; }

  /// Deleted through its virtual destructor.
  Foreign keep(Foreign made, int deleter = 1) {
    if (!made.object) throw std::runtime_error(logger.errors);
    kept_.emplace_back(made.object, [deleter](void* object) { call_slot<void>(object, deleter); });
    return made;
  }

  void* parse(const std::string& model) {
    void* const parser =
        keep({createNvOnnxParser_INTERNAL(network.object, its_logger, 100)}, slot(9, 7)).object;
    EXPECT_TRUE(call_slot<bool>(parser, /*parse*/ 0, model.data(), model.size(), nullptr));
    return parser;
  }

  Foreign build(Foreign with) {
    const Foreign plan =
        keep(builder.call(/*buildSerializedNetwork*/ slot(14, 11), network.object, config.object));
    return keep(with.call(/*deserializeCudaEngine*/ 3, plan.call<void*>(/*data*/ 2),
                          plan.call<size_t>(/*size*/ 3)));
  }

  Foreign context_of(Foreign engine) { return keep(engine.call(/*createExecutionContext*/ 5, 0)); }

  /// Of rows of two floats, through an output allocator.
  Floats infer(Foreign context, const Floats& rows) {
    const Dims2 shape(static_cast<int64_t>(rows.size()) / 2, 2);
    const Buffer x(rows);
    OutputAllocatorOf10 allocator;
    context.call<bool>(/*setInputShape*/ slot(21, 20), "x", &shape);
    context.call<bool>(/*setTensorAddress*/ slot(24, 23), "x", x.get());
    context.call<bool>(/*setOutputAllocator*/ slot(32, 31), "y", &allocator);
    EXPECT_EQ(context.call(/*getOutputAllocator*/ slot(33, 32), "y").object, &allocator);
    if (!context.call<bool>(/*enqueueV3*/ slot(37, 36), cudaStream_t{})) return {};
    return allocator.memory.value().read(allocator.shape.at(0) * allocator.shape.at(1));
  }

  Logger logger;

 private:
  void* logger_in_its_layout() {
    logger_of_10_.to = &logger;
    return is_10() ? static_cast<void*>(&logger_of_10_) : &logger;
  }

  LoggerOf10 logger_of_10_;
  std::vector<std::shared_ptr<void>> kept_;

 protected:
  void* const its_logger = logger_in_its_layout();
  Foreign builder = keep({createInferBuilder_INTERNAL(its_logger, GetParam())});
  Foreign runtime = keep({createInferRuntime_INTERNAL(its_logger, GetParam())});
  Foreign network = keep(builder.call(/*createNetworkV2*/ slot(8, 6), 0U));
  Foreign config = keep(builder.call(/*createBuilderConfig*/ slot(7, 5)));
};

INSTANTIATE_TEST_SUITE_P(Served, Family, testing::Values(100001, 100800, 101601, 110100, 110400));

TEST_P(Family, ParsesBuildsRunsAndProfiles) {
  void* const parser = parse(dense_model());
  EXPECT_TRUE(call_slot<bool>(parser, /*supportsOperator*/ slot(4, 2), "Relu"));
  const Foreign sum{
      call_slot<void*>(parser, /*getLayerOutputTensor*/ slot(16, 14), "sum_node", int64_t{0})};
  EXPECT_STREQ(sum.call<const char*>(/*getName*/ 3), "sum");
  EXPECT_FALSE(sum.call<bool>(/*isNetworkOutput*/ slot(10, 8)));

  const Foreign engine = build(runtime);
  EXPECT_STREQ(engine.call<const char*>(/*getIOTensorName*/ slot(31, 27), 1), "y");
  const Foreign context = context_of(engine);
  int layers = 0;
  ProfilerOf10 of_10;
  ProfilerOf11 of_11;
  of_10.layers = of_11.layers = &layers;
  void* const profiler = is_10() ? static_cast<void*>(&of_10) : &of_11;
  context.call<void>(/*setProfiler*/ 5, profiler);
  EXPECT_EQ(context.call(/*getProfiler*/ 6).object, profiler);
  EXPECT_EQ(infer(context, kDenseInput), kDenseOutput);
  EXPECT_GT(layers, 0);
}

TEST_P(Family, LogsThroughItsOwnLogger) {
  EXPECT_EQ(builder.call(/*getLogger*/ slot(16, 13)).object, its_logger);
  EXPECT_EQ(runtime.call(/*getLogger*/ slot(11, 10)).object, its_logger);
  EXPECT_EQ(static_cast<void*>(getLogger()), its_logger);
  EXPECT_EQ(runtime.call(/*deserializeCudaEngine*/ 3, nullptr, size_t{0}).object, nullptr);
  EXPECT_TRUE(mentions(std::exchange(logger.errors, ""), {"the blob is null"}));
  EXPECT_EQ(getInferLibMajorVersion(), GetParam() / 10000);
}

TEST_P(Family, FindsCreatorsInEveryRegistry) {
  ASSERT_TRUE(initLibNvInferPlugins(its_logger, ""));
  for (void* registry : {static_cast<void*>(getPluginRegistry()),
                         builder.call(/*getPluginRegistry*/ slot(19, 16)).object,
                         runtime.call(/*getPluginRegistry*/ slot(18, 17)).object}) {
    const auto* creator = call_slot<IPluginCreator*>(registry, /*getCreator*/ slot(14, 10),
                                                     "EfficientNMS_TRT", "1", "");
    ASSERT_TRUE(creator);
    EXPECT_STREQ(creator->getPluginName(), "EfficientNMS_TRT");
  }
}

TEST_P(Family, ItsEnumsMeanWhatItsHeadersSay) {
  auto& ours = *static_cast<IBuilderConfig*>(config.object);
  const int strip_plan = slot(19, 18), tf32 = 6, weight_streaming = slot(21, 20);
  config.call<void>(/*setFlag*/ slot(11, 9), strip_plan);
  EXPECT_EQ(ours.getFlags(), bit(BuilderFlag::kSTRIP_PLAN) | bit(BuilderFlag::kTF32));
  EXPECT_EQ(config.call<uint32_t>(/*getFlags*/ slot(9, 7)), bit(strip_plan) | bit(tf32));
  config.call<void>(/*setFlags*/ slot(8, 6), bit(weight_streaming));
  EXPECT_EQ(ours.getFlags(), bit(BuilderFlag::kWEIGHT_STREAMING));
  EXPECT_TRUE(config.call<bool>(/*getFlag*/ slot(12, 10), weight_streaming));

  config.call<void>(/*setPreviewFeature*/ slot(45, 34), /*kALIASED_PLUGIN_IO_10_03*/ slot(1, 0),
                    true);
  EXPECT_TRUE(ours.getPreviewFeature(PreviewFeature::kALIASED_PLUGIN_IO_10_03));
  EXPECT_FALSE(config.call<bool>(/*getPreviewFeature*/ slot(46, 35),
                                 /*kRUNTIME_ACTIVATION_RESIZE*/ slot(2, 1)));

  const uint32_t edge_mask = bit(slot(3, 0)), jit = bit(slot(4, 1));
  EXPECT_TRUE(config.call<bool>(/*setTacticSources*/ slot(38, 27), jit));
  EXPECT_EQ(ours.getTacticSources(), bit(TacticSource::kJIT_CONVOLUTIONS));
  EXPECT_EQ(config.call<uint32_t>(/*getTacticSources*/ slot(39, 28)), jit);
  parse(dense_model());
  EXPECT_EQ(build(runtime).call<uint32_t>(/*getTacticSources*/ slot(16, 12)), edge_mask | jit);
}

TEST_P(Family, AddsTheLayerThatOneReleaseHasElsewhere) {
  const bool is_10_8 = GetParam() == 100800;
  EXPECT_EQ(network.call<uint32_t>(/*getFlags*/ is_10_8 ? 65 : slot(64, 61)), 0);
  const Dims2 shape(1, 2);
  const Dims none{};
  const int32_t one = 1;
  void* const x = network.call(/*addInput*/ 2, "x", DataType::kFLOAT, &shape).object;
  void* const axis =
      network.call(/*addConstant*/ 23, &none, Weights{DataType::kINT32, &one, 1}).output();
  const Foreign layer = network.call(/*addCumulative*/ is_10_8 ? 63 : slot(78, 75), x, axis,
                                     CumulativeOperation::kSUM, false, false);
  layer.call<void>(/*setMetadata*/ slot(18, 11), "sums");
  EXPECT_STREQ(static_cast<ILayer*>(layer.object)->getMetadata(), "sums");
  Foreign{layer.output()}.call<void>(/*setName*/ 2, "y");
  network.call<void>(/*markOutput*/ 3, layer.output());
  EXPECT_EQ(infer(context_of(build(runtime)), {3, 4}), (Floats{3, 7}));
}

TEST_P(Family, ALoadedRuntimeIsOfTheSameFamily) {
  parse(dense_model());
  const Foreign loaded = keep(runtime.call(/*loadRuntime*/ slot(20, 19), "libtensorkiln.so.0"));
  EXPECT_EQ(loaded.call(/*getLogger*/ slot(11, 10)).object, its_logger);
  EXPECT_EQ(infer(context_of(build(loaded)), kDenseInput), kDenseOutput);
}

}  // namespace
}  // namespace api_test
