// What the settings of builder configs, tensors and contexts do to an engine and to its runs.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "api/tensorrt_fixture.h"
#include "kiln/kiln.h"

namespace api_test {
namespace {

using Config = TensorRt;
using Formats = TensorRt;
using Launching = TensorRt;
using Strategy = ExecutionContextAllocationStrategy;

std::string bytes_of(IHostMemory* given) {
  const auto memory = own(given);
  return {static_cast<const char*>(memory->data()), memory->size()};
}

TEST_F(Config, RefusesWhatNoEngineHereCanDo) {
  ASSERT_TRUE(parse(dense_model()));
  const auto refuses = [&](const char* cause) {
    const bool built = !build().empty();
    config->reset();
    return built ? testing::AssertionFailure() << "it built" : logged({cause});
  };
  config->setRuntimePlatform(RuntimePlatform::kWINDOWS_AMD64);
  EXPECT_TRUE(refuses("Windows"));
  config->setPreviewFeature(PreviewFeature::kMULTIDEVICE_RUNTIME_10_16, true);
  EXPECT_TRUE(refuses("one GPU"));
  config->setMemoryPoolLimit(MemoryPoolType::kTACTIC_SHARED_MEMORY, 32 << 10);
  EXPECT_TRUE(refuses("kTACTIC_SHARED_MEMORY is limited to 32768"));

  const ILayer* const layer = network->getLayer(0);
  EXPECT_FALSE(config->canRunOnDLA(layer));
  config->setDeviceType(layer, DeviceType::kDLA);
  EXPECT_EQ(config->getDeviceType(network->getLayer(1)), DeviceType::kGPU);
  EXPECT_TRUE(refuses("DLA"));
  config->setDeviceType(layer, DeviceType::kDLA);
  config->resetDeviceType(layer);
  EXPECT_NE(build(), "");

  config->setNbComputeCapabilities(2);
  EXPECT_FALSE(config->setComputeCapability(ComputeCapability::kCURRENT, 0));
  EXPECT_FALSE(config->setMaxAuxStreams(-2));
  EXPECT_FALSE(config->setRemoteAutoTuningConfig("ssh://target"));
  EXPECT_FALSE(config->setTilingOptimizationLevel(TilingOptimizationLevel{7}));
  EXPECT_EQ(config->getPluginToSerialize(0), nullptr);
  EXPECT_TRUE(logged({"kCURRENT", "-2", "remote", "7 is not", "no plugin library 0"}));
}

TEST_F(Config, CanDemandThatProfilesBoundAllMemory) {
  config->setFlag(BuilderFlag::kREQUIRE_USER_ALLOCATION);
  ASSERT_TRUE(parse(gram_model()));
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"'x' has no bound"}));
  add_profile("x", Dims2(1, 2), Dims2(8, 2));
  EXPECT_NE(build(), "");

  config = own(builder->createBuilderConfig());
  config->setFlag(BuilderFlag::kREQUIRE_USER_ALLOCATION);
  network = own(builder->createNetworkV2(0));
  parser = own(nvonnxparser::createParser(*network, logger));
  ASSERT_TRUE(parse(nonzero_model()));
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"y_node", "depends on the data"}));
}

/// Keeps the tuner's reports, which have a line "TIME us  HASH  NAME" for each tactic.
class Timing : public TensorRt {
 protected:
  struct Tactic {
    uint64_t hash;
    std::string name;
  };

  struct Reports : ILogger {
    void log(Severity severity, const char* message) noexcept override {
      EXPECT_GT(severity, Severity::kWARNING) << message;
      std::istringstream lines(message);
      for (std::string line; std::getline(lines, line);) {
        const size_t at = line.find(" us  0x");
        if (at == std::string::npos) continue;
        timed.push_back({std::stoull(line.substr(at + 5), nullptr, 16), line.substr(at + 25)});
      }
    }
    std::vector<Tactic> timed;
  };

  /// Builds, loads, and gives the tactics that the build timed.
  std::vector<Tactic> timed_by_build() {
    Reports reports;
    const std::string plan =
        bytes_of(own(createInferBuilder(reports))->buildSerializedNetwork(*network, *config));
    engine = own(runtime->deserializeCudaEngine(plan.data(), plan.size()));
    return reports.timed;
  }

  /// Of an eager context that has no runtime cache.
  std::string tactic_in_use() {
    const auto settings = own(engine->createRuntimeConfig());
    settings->setDynamicShapesKernelSpecializationStrategy(
        DynamicShapesKernelSpecializationStrategy::kEAGER);
    const auto eager = own(engine->createExecutionContext(settings.get()));
    EXPECT_EQ(run(*eager, kDenseInput), kDenseOutput);
    const auto inspector = own(engine->createEngineInspector());
    inspector->setExecutionContext(eager.get());
    const std::string line = inspector->getLayerInformation(0, LayerInformationFormat::kONELINE);
    return line.substr(line.find("TacticName: ") + 12);
  }

  void SetUp() override {
    ASSERT_TRUE(parse(dense_model("2")));
    config->setProfilingVerbosity(ProfilingVerbosity::kDETAILED);
    config->setTacticSources(0);
    ASSERT_TRUE(config->setTimingCache(*cache, false));
  }

  std::unique_ptr<ITimingCache> cache{config->createTimingCache(nullptr, 0)};
};

TEST_F(Timing, CacheChecksWhatItIsGiven) {
  const std::string empty = bytes_of(cache->serialize());
  EXPECT_EQ(config->getTimingCache(), cache.get());
  EXPECT_TRUE(own(config->createTimingCache(empty.data(), empty.size())));
  EXPECT_EQ(config->createTimingCache(empty.data(), empty.size() - 1), nullptr);
  EXPECT_EQ(config->createTimingCache(nullptr, 4), nullptr);
  EXPECT_EQ(cache->queryKeys(nullptr, -1), -1);
  EXPECT_FALSE(cache->update({}, {1, 1}));
  EXPECT_TRUE(logged({"damaged", "null", "negative", "no such key"}));
  EXPECT_EQ(cache->query({}).tacticHash, TimingCacheValue::kINVALID_TACTIC_HASH);
}

TEST_F(Timing, FillsTheCacheOnceAndTheEngineFollowsIt) {
  if (!kOnGpu) GTEST_SKIP() << "needs KILN_DEVICE=cuda";
  config->setFlag(BuilderFlag::kERROR_ON_TIMING_CACHE_MISS);
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"kERROR_ON_TIMING_CACHE_MISS"}));
  config->clearFlag(BuilderFlag::kERROR_ON_TIMING_CACHE_MISS);
  const std::vector<Tactic> tactics = timed_by_build();
  ASSERT_GE(tactics.size(), 2);

  const std::string saved = bytes_of(cache->serialize());
  cache = own(config->createTimingCache(nullptr, 0));
  ASSERT_TRUE(cache->combine(*own(config->createTimingCache(saved.data(), saved.size())), false));
  config->setTimingCache(*cache, false);
  config->setFlag(BuilderFlag::kERROR_ON_TIMING_CACHE_MISS);
  TimingCacheKey key{};
  ASSERT_EQ(cache->queryKeys(&key, 1), 1);
  EXPECT_GT(cache->query(key).timingMSec, 0);
  for (const Tactic& wanted : {tactics.front(), tactics.back()}) {
    ASSERT_TRUE(cache->update(key, {wanted.hash, 1}));
    EXPECT_EQ(timed_by_build().size(), 0);
    EXPECT_EQ(tactic_in_use(), wanted.name);
  }
  EXPECT_TRUE(cache->update(key, {0, NAN}));
  EXPECT_EQ(cache->queryKeys(nullptr, 0), 0);
}

TEST_F(Timing, TakesTheEffortThatItIsAllowed) {
  if (!kOnGpu) GTEST_SKIP() << "needs KILN_DEVICE=cuda";
  config->setFlag(BuilderFlag::kDISABLE_COMPILATION_CACHE);
  const auto count_at = [&](int level) {
    config->setBuilderOptimizationLevel(level);
    return timed_by_build().size();
  };
  EXPECT_EQ(count_at(0), 0);
  EXPECT_EQ(count_at(1), 2);
  EXPECT_GT(count_at(5), 2);
  config->setMaxNbTactics(1);
  EXPECT_EQ(count_at(5), 1);

  const size_t choices_alone = bytes_of(cache->serialize()).size();
  config->clearFlag(BuilderFlag::kDISABLE_COMPILATION_CACHE);
  EXPECT_EQ(count_at(5), 0);
  EXPECT_GT(bytes_of(cache->serialize()).size(), choices_alone);
  config->setFlag(BuilderFlag::kDISABLE_TIMING_CACHE);
  EXPECT_EQ(count_at(4), 0);
}

/// A format as TensorRT describes it, for a tensor of [2, 5, 2, 3, 2].
struct Layout {
  TensorFormat format;
  int axis;
  int width;
  Ints strides;
};

TEST_F(Formats, PutEachElementWhereTheStridesSay) {
  const Ints shape = {2, 5, 2, 3, 2};
  const std::vector<Layout> layouts = {{TensorFormat::kCHW2, 2, 2, {30, 6, 6, 2, 1}},
                                       {TensorFormat::kCHW4, 2, 4, {30, 6, 6, 2, 1}},
                                       {TensorFormat::kCHW16, 2, 16, {30, 6, 6, 2, 1}},
                                       {TensorFormat::kCHW32, 2, 32, {30, 6, 6, 2, 1}},
                                       {TensorFormat::kHWC, 2, 1, {60, 12, 1, 4, 2}},
                                       {TensorFormat::kHWC8, 2, 8, {30, 6, 1, 2, 1}},
                                       {TensorFormat::kHWC16, 2, 16, {30, 6, 1, 2, 1}},
                                       {TensorFormat::kDHWC, 1, 1, {60, 1, 30, 10, 5}},
                                       {TensorFormat::kDHWC8, 1, 8, {12, 1, 6, 2, 1}},
                                       {TensorFormat::kCDHW32, 1, 32, {12, 12, 6, 2, 1}}};
  ASSERT_TRUE(parse(OnnxModel()
                        .input("x", OnnxModel::kFloat, {"2", "c", "2", "3", "2"})
                        .input("u", OnnxModel::kFloat, {"2", "c", "2", "3", "2"})
                        .node("Neg", {"x"}, "y")
                        .node("Neg", {"u"}, "v")
                        .output("y")
                        .output("v")
                        .bytes()));
  Floats plain(120), negated(120);
  std::iota(plain.begin(), plain.end(), 1);
  std::transform(plain.begin(), plain.end(), negated.begin(), std::negate());

  for (const Layout& layout : layouts) {
    SCOPED_TRACE(static_cast<int>(layout.format));
    const auto arranged = [&](const Floats& values, float padding) {
      Floats memory(2 * layout.strides[0] * layout.width, padding);
      for (int64_t i = 0; i < 120; ++i) {
        int64_t rest = i, position = 0;
        for (int axis = 4; axis >= 0; rest /= shape[axis--]) {
          const int64_t at = rest % shape[axis], lane = axis == layout.axis ? at % layout.width : 0;
          const int64_t vector = axis == layout.axis ? at / layout.width : at;
          position += vector * layout.strides[axis] * layout.width + lane;
        }
        memory.at(position) = values[i];
      }
      return memory;
    };
    network->getInput(0)->setAllowedFormats(bit(layout.format));
    network->getOutput(1)->setAllowedFormats(bit(layout.format));
    load();
    const bool has_vectors = layout.width > 1;
    EXPECT_EQ(engine->getTensorFormat("x"), layout.format);
    EXPECT_EQ(engine->getTensorFormat("y"), TensorFormat::kLINEAR);
    EXPECT_EQ(engine->getTensorVectorizedDim("v"), has_vectors ? layout.axis : -1);
    EXPECT_EQ(engine->getTensorComponentsPerElement("v"), has_vectors ? layout.width : -1);
    EXPECT_EQ(engine->getTensorBytesPerComponent("v"), has_vectors ? 4 : -1);

    for (const char* name : {"x", "u"}) context->setInputShape(name, Dims{5, {2, 5, 2, 3, 2}});
    EXPECT_EQ(sizes(context->getTensorShape("v")), shape);
    EXPECT_EQ(sizes(context->getTensorStrides("x")), layout.strides);
    const Floats expected = arranged(negated, 0);
    ASSERT_EQ(context->getMaxOutputSize("v"), 4 * expected.size());
    const Buffer x(arranged(plain, NAN)), u(plain), y(480), v(Floats(expected.size(), 9));
    void* const bindings[] = {x.get(), u.get(), y.get(), v.get()};
    ASSERT_TRUE(context->executeV2(bindings));
    EXPECT_EQ(y.read(120), negated);
    EXPECT_EQ(v.read(expected.size()), expected);
  }
}

TEST_F(Formats, SpanSeveralVectorsAndLeaveASessionRowMajor) {
  ASSERT_TRUE(parse(OnnxModel()
                        .input("x", OnnxModel::kFloat, {"3", "1", "2"})
                        .node("Neg", {"x"}, "y")
                        .output("y")
                        .bytes()));
  network->getInput(0)->setAllowedFormats(bit(TensorFormat::kDHWC8) | bit(TensorFormat::kHWC));
  network->getOutput(0)->setAllowedFormats(bit(TensorFormat::kCHW2));
  load();
  EXPECT_TRUE(mentions(engine->getTensorFormatDesc("x"), {"Channels-last", "float32", "kHWC"}));
  EXPECT_EQ(sizes(context->getTensorStrides("y")), (Ints{2, 2, 1}));
  const Floats values = {1, 2, 3, 4, 5, 6};
  const Buffer x(values), y(32);
  void* const bindings[] = {x.get(), y.get()};
  ASSERT_TRUE(context->executeV2(bindings));
  EXPECT_EQ(y.read(8), (Floats{-1, -2, -4, -5, -3, 0, -6, 0}));

  const std::string plan = build();
  kiln::Options options;
  options.cache_folder = "";
  const kiln::Session session = *kiln::Session::open({plan.data(), plan.size()}, options);
  const kiln::Tensors outputs = *session.run({{"x", kiln::Tensor({3, 1, 2}, values)}});
  const float* const result = outputs[0].tensor.data<float>();
  EXPECT_EQ(Floats(result, result + 6), (Floats{-1, -2, -3, -4, -5, -6}));
}

TEST_F(Formats, ThatCannotHoldTheTensorFailTheBuild) {
  ASSERT_TRUE(parse(dense_model()));
  network->getInput(0)->setAllowedFormats(bit(TensorFormat::kHWC8));
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"'x'", "kHWC8", "3 dimensions"}));
  network->getInput(0)->setAllowedFormats(bit(TensorFormat::kDLA_HWC4));
  EXPECT_EQ(build(), "");
  EXPECT_TRUE(logged({"'x'", "DLA"}));
}

TEST_F(Formats, ShapeOutputsAreWrittenOnTheHostWithoutARun) {
  ASSERT_TRUE(parse(dense_model()));
  ITensor& y = *network->getOutput(0);
  ITensor& size = *network->addShape(y)->getOutput(0);
  size.setName("size");
  ASSERT_TRUE(network->markOutputForShapes(size));
  load();
  EXPECT_TRUE(engine->isShapeInferenceIO("size"));
  EXPECT_EQ(engine->getTensorLocation("size"), TensorLocation::kHOST);
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);

  Ints values = {-1, -1, -1};
  context->setTensorAddress("size", values.data());
  context->setInputShape("x", Dims2(7, 2));
  EXPECT_EQ(context->inferShapes(0, nullptr), 0);
  EXPECT_EQ(values, (Ints{7, 3, -1}));
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  EXPECT_EQ(values, (Ints{2, 3, -1}));

  ITensor& data = *network->addCast(y, DataType::kINT32)->getOutput(0);
  data.setName("data");
  EXPECT_FALSE(network->markOutputForShapes(data) && !build().empty());
  EXPECT_TRUE(logged({"'data'"}));
}

TEST_F(Launching, EachProfileHasAMemorySizeThatSuffices) {
  add_profile("x", Dims2(1, 2), Dims2(1024, 2));
  add_profile("x", Dims2(1, 2), Dims2(16, 2));
  load(gram_model());
  const int64_t small = engine->getDeviceMemorySizeForProfileV2(1);
  EXPECT_EQ(engine->getDeviceMemorySizeForProfileV2(0), engine->getDeviceMemorySizeV2());
  EXPECT_GE(engine->getDeviceMemorySizeV2() - small, 4 * (1024 * 1024 - 16 * 16));

  const Buffer memory(small);
  context = own(engine->createExecutionContext(Strategy::kUSER_MANAGED));
  context->setOptimizationProfileAsync(1, nullptr);
  context->setDeviceMemoryV2(memory.get(), small);
  for (const int rows : {1, 9, 16}) {
    EXPECT_EQ(run(*context, Floats(2 * rows, 1)), Floats(2 * rows, 2.0F * rows));
  }
}

/// y = (x x') x + x (x' x), whose two halves are independent.
std::string forked_model() {
  return OnnxModel()
      .input("x", OnnxModel::kFloat, {"n", "2"})
      .node("Transpose", {"x"}, "turned")
      .node("MatMul", {"x", "turned"}, "outer")
      .node("MatMul", {"turned", "x"}, "inner")
      .node("MatMul", {"outer", "x"}, "left")
      .node("MatMul", {"x", "inner"}, "right")
      .node("Add", {"left", "right"}, "y")
      .output("y")
      .bytes();
}

TEST_F(Launching, AuxiliaryStreamsForkFromTheCallersAndRejoinIt) {
  const Floats expected = {76, 108, 172, 244};
  load(forked_model());
  EXPECT_EQ(engine->getNbAuxStreams(), 0);
  config->setMaxAuxStreams(4);
  load();
  EXPECT_EQ(engine->getNbAuxStreams(), kOnGpu ? 1 : 0);
  EXPECT_EQ(run(*context, kGramInput), expected);
  if (!kOnGpu) return;

  cudaStream_t stream = nullptr, aux = nullptr;
  context->setAuxStreams(&aux, 1);
  EXPECT_TRUE(logged({"default stream"}));
  for (cudaStream_t* made : {&stream, &aux}) cuda("cuStreamCreate", made, 1U);
  context->setAuxStreams(&aux, 1);
  const Buffer x(kGramInput), y(Floats(4));
  context->setTensorAddress("x", x.get());
  context->setTensorAddress("y", y.get());

  // A stream joins a capture only by waiting for it, and a capture ends only once all have
  // rejoined.
  void *graph = nullptr, *executable = nullptr;
  int is_capturing = 0;
  cuda("cuStreamBeginCapture_v2", stream, 0);
  EXPECT_TRUE(context->enqueueV3(stream));
  cuda("cuStreamIsCapturing", aux, &is_capturing);
  cuda("cuStreamEndCapture", stream, &graph);
  EXPECT_EQ(is_capturing, 1);
  cuda("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  cuda("cuGraphLaunch", executable, stream);
  cuda("cuStreamSynchronize", stream);
  EXPECT_EQ(y.read(4), expected);
  cuda("cuGraphExecDestroy", executable);
  cuda("cuGraphDestroy", graph);

  const auto settings = own(engine->createRuntimeConfig());
  settings->setCudaGraphStrategy(CudaGraphStrategy::kWHOLE_GRAPH_CAPTURE);
  context = own(engine->createExecutionContext(settings.get()));
  std::vector<Buffer> outputs;
  context->setInputShape("x", Dims2(2, 2));
  context->setTensorAddress("x", x.get());
  for (int i = 0; i < 4; ++i) {
    context->setTensorAddress("y", outputs.emplace_back(Floats(4)).get());
    ASSERT_TRUE(context->enqueueV3(nullptr));
    EXPECT_EQ(outputs.back().read(4), expected);
  }
  context.reset();
  for (cudaStream_t made : {stream, aux}) cuda("cuStreamDestroy_v2", made);
}

TEST_F(Launching, NvtxRangesHaveTheDetailThatTheBuildAllows) {
  load(gram_model());
  EXPECT_FALSE(context->setNvtxVerbosity(ProfilingVerbosity::kDETAILED));
  EXPECT_FALSE(context->setCommunicator(&logger));
  EXPECT_TRUE(logged({"lower verbosity", "one GPU"}));

  const char* const tool = std::getenv("NVTX_INJECTION64_PATH");
  // compute-sanitizer and the profilers name tools of their own there.
  const auto find_ranges =
      reinterpret_cast<std::string* (*)()>(dlsym(dlopen(tool, RTLD_NOW), "kiln_nvtx_ranges"));
  if (!find_ranges || !kOnGpu) GTEST_SKIP() << "the rest runs as the test api_nvtx";
  const auto ranges = [&] {
    find_ranges()->clear();
    EXPECT_EQ(run(*context, kGramInput), kGramOutput);
    return *find_ranges();
  };
  config->setProfilingVerbosity(ProfilingVerbosity::kDETAILED);
  load();
  // A context that is given no settings comes to replay a CUDA graph, which has no layers to show.
  bool is_replayed = false;
  for (int i = 0; i < 10 && !is_replayed; ++i) is_replayed = ranges() == "enqueue{}";
  EXPECT_TRUE(is_replayed);

  const auto settings = own(engine->createRuntimeConfig());
  settings->setCudaGraphStrategy(CudaGraphStrategy::kDISABLED);
  context = own(engine->createExecutionContext(settings.get()));
  context->setName("mine");
  EXPECT_TRUE(mentions(ranges(), {"mine{Name: ", "[float32[2, 2]], TacticName: "}));
  EXPECT_TRUE(context->setNvtxVerbosity(ProfilingVerbosity::kLAYER_NAMES_ONLY));
  EXPECT_TRUE(mentions(ranges(), {"gram_node", "{}y_node{}}"}));
  EXPECT_TRUE(context->setNvtxVerbosity(ProfilingVerbosity::kNONE));
  EXPECT_EQ(ranges(), "");
}

TEST_F(Launching, TheInspectorNamesTensorsNodesAndTactics) {
  config->setProfilingVerbosity(ProfilingVerbosity::kDETAILED);
  ASSERT_TRUE(parse(dense_model()));
  network->getLayer(2)->setMetadata("[the activation]");
  load();
  run(*context, kDenseInput);
  const auto inspector = own(engine->createEngineInspector());
  inspector->setExecutionContext(context.get());
  std::string json = inspector->getEngineInformation(LayerInformationFormat::kJSON);
  json.erase(std::remove_if(json.begin(), json.end(), isspace), json.end());
  EXPECT_TRUE(
      mentions(json, {R"("Inputs":[{"Name":"x","Dimensions":[2,2],"Format/Datatype":"Float"})",
                      R"("Outputs":[{"Name":"y","Dimensions":[2,3])", "[ONNXLayer:product_node]",
                      "[theactivation]"}));
  EXPECT_FALSE(mentions(json, {R"("TacticName":"")"}));
}

}  // namespace
}  // namespace api_test
