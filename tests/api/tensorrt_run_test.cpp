#include <algorithm>
#include <filesystem>
#include <set>
#include <thread>

#include "api/tensorrt_fixture.h"

namespace api_test {
namespace {

using Runtime = TensorRt;
using Engine = TensorRt;
using Context = TensorRt;
using Select = OptProfileSelector;
using Strategy = ExecutionContextAllocationStrategy;

struct Recorder : IErrorRecorder {
  int32_t getNbErrors() const noexcept override { return static_cast<int32_t>(errors.size()); }
  ErrorCode getErrorCode(int32_t i) const noexcept override { return errors[i].first; }
  ErrorDesc getErrorDesc(int32_t i) const noexcept override { return errors[i].second.c_str(); }
  bool hasOverflowed() const noexcept override { return false; }
  void clear() noexcept override { errors.clear(); }
  bool reportError(ErrorCode code, ErrorDesc text) noexcept override {
    errors.emplace_back(code, text);
    return false;
  }
  RefCount incRefCount() noexcept override { return ++references; }
  RefCount decRefCount() noexcept override { return --references; }

  std::vector<std::pair<ErrorCode, std::string>> errors;
  int references = 0;
};

struct CountingAllocator : IGpuAsyncAllocator {
  ~CountingAllocator() override { EXPECT_TRUE(live.empty()); }

  void* allocateAsync(uint64_t size, uint64_t, AllocatorFlags, cudaStream_t) noexcept override {
    if (++calls == failing_call) return nullptr;
    largest = std::max(largest, size);
    return *live.insert(device_allocate(size)).first;
  }
  bool deallocateAsync(void* memory, cudaStream_t) noexcept override {
    EXPECT_EQ(live.erase(memory), 1);
    device_free(memory);
    return true;
  }

  std::set<void*> live;
  uint64_t largest = 0;
  int calls = 0;
  int failing_call = 0;
};

/// Overrides the method that only TensorRT 10 has, which the newer one must reach.
struct GrowingOutput : IOutputAllocator {
  void* reallocateOutput(const char* name, void* current, uint64_t size,
                         uint64_t) noexcept override {
    EXPECT_STREQ(name, "y");
    EXPECT_GT(size, 0);
    offered = current;
    return refuses ? nullptr : buffer.emplace(size).get();
  }
  void notifyShape(const char*, const Dims& dims) noexcept override { shape = sizes(dims); }

  std::optional<Buffer> buffer;
  void* offered = nullptr;
  Ints shape;
  bool refuses = false;
};

struct Reader : IStreamReader, IStreamReaderV2 {
  explicit Reader(std::string contents) : bytes(std::move(contents)) {}

  int64_t read(void* to, int64_t size) override { return read(to, size, nullptr); }
  int64_t read(void* to, int64_t size, cudaStream_t) noexcept override {
    const size_t count = bytes.copy(static_cast<char*>(to), std::min<int64_t>(size, 50), position);
    position += count;
    return position > fails_after ? -1 : static_cast<int64_t>(count);
  }
  bool seek(int64_t, SeekPosition) noexcept override { return false; }

  std::string bytes;
  size_t position = 0;
  size_t fails_after = SIZE_MAX;
};

struct Profiler : IProfiler {
  void reportLayerTime(const char* name, float) noexcept override { names.emplace_back(name); }
  Names names;
};

TEST_F(Runtime, JudgesAnEngineByItsHeaderAlone) {
  ASSERT_TRUE(parse(dense_model()));
  std::string plan = build();
  const auto diagnose = [&](const std::string& blob) {
    uint64_t diagnostics = 99;
    const EngineValidity validity =
        runtime->getEngineValidity(blob.data(), static_cast<int64_t>(blob.size()), &diagnostics);
    EXPECT_EQ(validity == EngineValidity::kVALID, diagnostics == 0);
    return EngineInvalidityDiagnostics{diagnostics};
  };
  const auto header = static_cast<size_t>(runtime->getEngineHeaderSize());
  EXPECT_EQ(diagnose(plan.substr(0, header)), EngineInvalidityDiagnostics{0});
  EXPECT_EQ(diagnose(plan.substr(0, header - 1)), EngineInvalidityDiagnostics::kMALFORMED_ENGINE);
  EXPECT_EQ(diagnose(dense_model()), EngineInvalidityDiagnostics::kMALFORMED_ENGINE);
  EXPECT_EQ(diagnose("ftrt" + plan), EngineInvalidityDiagnostics::kVERSION_MISMATCH);

  plan.back() ^= 1;
  EXPECT_EQ(diagnose(plan), EngineInvalidityDiagnostics{0});
  EXPECT_EQ(runtime->deserializeCudaEngine(plan.data(), plan.size()), nullptr);
  EXPECT_TRUE(logged({"IRuntime::deserializeCudaEngine", "damaged"}));
  EXPECT_EQ(runtime->deserializeCudaEngine(nullptr, 9), nullptr);
  EXPECT_EQ(runtime->getEngineValidity(nullptr, 9, nullptr), EngineValidity::kINVALID);
  EXPECT_TRUE(logged({"deserializeCudaEngine: the blob is null", "getEngineValidity"}));
}

TEST_F(Runtime, ReadsOneEngineAtATimeFromAStream) {
  ASSERT_TRUE(parse(dense_model()));
  const std::string plan = build();
  Reader reader(plan + plan + plan.substr(0, 100));
  const auto first = own(runtime->deserializeCudaEngine(static_cast<IStreamReader&>(reader)));
  engine = own(runtime->deserializeCudaEngine(static_cast<IStreamReaderV2&>(reader)));
  ASSERT_TRUE(first && engine);
  EXPECT_EQ(run(*own(engine->createExecutionContext()), kDenseInput), kDenseOutput);
  const auto again = own(first->serialize());
  EXPECT_EQ(std::string(static_cast<char*>(again->data()), again->size()), plan);

  EXPECT_EQ(runtime->deserializeCudaEngine(static_cast<IStreamReaderV2&>(reader)), nullptr);
  EXPECT_TRUE(logged({"ends after 100"}));
  reader.position = 0;
  reader.fails_after = 100;
  EXPECT_EQ(runtime->deserializeCudaEngine(static_cast<IStreamReader&>(reader)), nullptr);
  EXPECT_TRUE(logged({"returned -1"}));
}

TEST_F(Runtime, PassesItsRecorderOnAndLetsGoOfIt) {
  Recorder recorder;
  runtime->setErrorRecorder(&recorder);
  load(dense_model());
  EXPECT_EQ(context->getErrorRecorder(), &recorder);
  EXPECT_FALSE(context->setTensorAddress("z", nullptr));
  EXPECT_FALSE(runtime->setMaxThreads(0));
  runtime->setDLACore(0);
  ASSERT_EQ(recorder.getNbErrors(), 3);
  EXPECT_EQ(recorder.getErrorCode(0), ErrorCode::kINVALID_ARGUMENT);
  EXPECT_TRUE(mentions(recorder.getErrorDesc(0), {"IExecutionContext::setTensorAddress", "'z'"}));
  EXPECT_EQ(recorder.getErrorCode(2), ErrorCode::kUNSUPPORTED_STATE);
  EXPECT_TRUE(logged({"'z'", "at least 1", "DLA"}));

  // In the order that TensorRT forbids, and that programs use all the same.
  runtime.reset();
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  engine.reset();
  context.reset();
  EXPECT_EQ(recorder.references, 0);
}

TEST_F(Runtime, ObjectsWithoutARecorderFollowTheirCreators) {
  Recorder recorder;
  builder->setErrorRecorder(&recorder);
  network->setErrorRecorder(&recorder);
  const auto later = own(builder->createBuilderConfig());
  EXPECT_EQ(config->addOptimizationProfile(nullptr), -1);
  EXPECT_FALSE(parser->parseModelProto());
  EXPECT_EQ(recorder.getNbErrors(), 2);
  EXPECT_TRUE(logged({"IBuilderConfig::addOptimizationProfile", "IParser::parseModelProto"}));
  builder->setErrorRecorder(nullptr);
  network->setErrorRecorder(nullptr);
  EXPECT_EQ(recorder.references, 0);
}

TEST_F(Runtime, LeaksNothingWhicheverAllocationFails) {
  ASSERT_TRUE(parse(gram_model()));
  add_profile("x", Dims2(1, 2), Dims2(64, 2));
  const std::string plan = build();
  for (int failing = 1;; ++failing) {
    CountingAllocator allocator;
    allocator.failing_call = failing;
    runtime->setGpuAllocator(&allocator);
    const auto loaded = own(runtime->deserializeCudaEngine(plan.data(), plan.size()));
    const auto made = own(loaded ? loaded->createExecutionContext() : nullptr);
    const Floats result = made ? run(*made, kGramInput) : Floats();
    if (allocator.calls < failing) {
      EXPECT_EQ(result, kGramOutput);
      EXPECT_GE(allocator.largest, 64 * 64 * 4);
      break;
    }
    EXPECT_TRUE(logged({"GPU allocator"}));
  }
}

TEST_F(Engine, DescribesItsTensors) {
  add_profile("x", Dims2(1, 2), Dims2(8, 2));
  load(dense_model());
  ASSERT_EQ(engine->getNbIOTensors(), 2);
  EXPECT_STREQ(engine->getIOTensorName(1), "y");
  EXPECT_EQ(engine->getTensorIOMode("x"), TensorIOMode::kINPUT);
  EXPECT_EQ(sizes(engine->getTensorShape("y")), (Ints{-1, 3}));
  EXPECT_EQ(sizes(engine->getProfileShape("x", 0, Select::kMAX)), (Ints{8, 2}));
  EXPECT_EQ(engine->getTensorVectorizedDim("x"), -1);
  EXPECT_TRUE(mentions(engine->getTensorFormatDesc("x"), {"linear", "float32"}));
  EXPECT_GE(engine->getEngineStat(EngineStat::kTOTAL_WEIGHTS_SIZE), 9 * 4);
}

TEST_F(Engine, GivesTheDocumentedValueForAnUnknownName) {
  load(dense_model());
  for (const char* name : {"z", static_cast<const char*>(nullptr)}) {
    EXPECT_EQ(engine->getTensorShape(name).nbDims, -1);
    EXPECT_EQ(engine->getTensorDataType(name), DataType::kFLOAT);
    EXPECT_EQ(engine->getTensorLocation(name), TensorLocation::kDEVICE);
    EXPECT_EQ(engine->getTensorIOMode(name), TensorIOMode::kNONE);
    EXPECT_EQ(engine->getTensorFormat(name), TensorFormat::kLINEAR);
    EXPECT_STREQ(engine->getTensorFormatDesc(name), "");
    EXPECT_FALSE(engine->isShapeInferenceIO(name));
    EXPECT_EQ(context->getTensorShape(name).nbDims, -1);
    EXPECT_EQ(context->getTensorAddress(name), nullptr);
    EXPECT_EQ(context->getMaxOutputSize(name), -1);
    EXPECT_TRUE(logged({"getTensorFormat:", name ? "'z'; inputs: 'x'; outputs: 'y'" : "null"}));
  }
  EXPECT_EQ(engine->getIOTensorName(2), nullptr);
  EXPECT_EQ(engine->getProfileShape("y", 0, Select::kMIN).nbDims, -1);
  EXPECT_EQ(engine->getProfileShape("x", 1, Select::kMIN).nbDims, -1);
  EXPECT_EQ(engine->getEngineStat(EngineStat::kSTRIPPED_WEIGHTS_SIZE), -1);
  EXPECT_TRUE(logged({"no tensor 2", "no input 'y'", "no profile 1", "kSTRIP_PLAN"}));
}

TEST_F(Engine, IsInspectedAtTheBuildsVerbosity) {
  const auto text = [&](LayerInformationFormat format) {
    return std::string(own(engine->createEngineInspector())->getEngineInformation(format));
  };
  ASSERT_TRUE(parse(dense_model()));
  network->getInput(0)->setName("a\"{}\\");
  load();
  EXPECT_TRUE(mentions(text(LayerInformationFormat::kJSON), {"product_node", R"("a\"{}\\")"}));
  EXPECT_FALSE(mentions(text(LayerInformationFormat::kJSON), {"TacticName"}));
  config->setProfilingVerbosity(ProfilingVerbosity::kNONE);
  load();
  EXPECT_FALSE(mentions(text(LayerInformationFormat::kONELINE), {"product_node"}));

  const auto stranger = std::move(context);
  config->setProfilingVerbosity(ProfilingVerbosity::kDETAILED);
  load();
  const auto inspector = own(engine->createEngineInspector());
  const int last = engine->getNbLayers() - 1;
  const auto line = [&] {
    return inspector->getLayerInformation(last, LayerInformationFormat::kONELINE);
  };
  EXPECT_TRUE(mentions(line(), {"y_node", "float32[batch, 3]"}));
  run(*context, kDenseInput);
  EXPECT_TRUE(inspector->setExecutionContext(context.get()));
  EXPECT_TRUE(mentions(line(), {"float32[2, 3]"}));
  EXPECT_FALSE(inspector->setExecutionContext(stranger.get()));
  EXPECT_EQ(inspector->getLayerInformation(last + 1, LayerInformationFormat::kJSON), nullptr);
  EXPECT_TRUE(logged({"another engine", "no layer"}));
}

TEST_F(Context, SaysWhatIsStillMissing) {
  load(sum_model());
  const char* names[] = {nullptr, nullptr};
  EXPECT_EQ(context->inferShapes(1, names), 2);
  EXPECT_STREQ(names[0], "a");
  EXPECT_EQ(names[1], nullptr);
  EXPECT_FALSE(context->allInputDimensionsSpecified());
  EXPECT_EQ(sizes(context->getTensorShape("y")), Ints{-1});
  EXPECT_EQ(sizes(context->getTensorStrides("y")), kNoShape);
  EXPECT_EQ(logger.errors, "");

  EXPECT_EQ(context->inferShapes(1, nullptr), -1);
  EXPECT_EQ(context->getMaxOutputSize("y"), -1);
  EXPECT_EQ(context->updateDeviceMemorySizeForShapes(), 0);
  EXPECT_FALSE(context->enqueueV3(nullptr));
  EXPECT_TRUE(logged({"inferShapes", "getMaxOutputSize", "ForShapes", "enqueueV3", "'a'"}));

  const Buffer x(Floats{1, 2}), y(8);
  context->setInputShape("a", Dims{1, {2}});
  context->setInputShape("b", Dims{1, {2}});
  EXPECT_EQ(context->inferShapes(0, nullptr), 0);
  context->setInputTensorAddress("a", x.get());
  EXPECT_FALSE(context->enqueueV3(nullptr));
  EXPECT_TRUE(logged({"'b'", "address"}));
  context->setInputTensorAddress("b", x.get());
  EXPECT_FALSE(context->enqueueV3(nullptr));
  EXPECT_TRUE(logged({"'y'", "address"}));
  EXPECT_FALSE(context->setInputTensorAddress("y", y.get()));
  EXPECT_FALSE(context->setOutputTensorAddress("y", static_cast<char*>(y.get()) + 1));
  EXPECT_FALSE(context->executeV2(nullptr));
  EXPECT_TRUE(logged({"no input 'y'", "aligned", "null"}));
  context->setOutputTensorAddress("y", y.get());
  EXPECT_TRUE(context->enqueueV3(nullptr));
  EXPECT_EQ(y.read(2), (Floats{2, 4}));
}

TEST_F(Context, SwitchesBetweenProfiles) {
  add_profile("x", Dims2(1, 2), Dims2(1, 2));
  add_profile("x", Dims2(2, 2), Dims2(8, 2));
  load(dense_model());
  EXPECT_EQ(context->getOptimizationProfile(), 0);
  EXPECT_TRUE(context->allInputDimensionsSpecified());
  EXPECT_EQ(sizes(context->getTensorShape("y")), (Ints{1, 3}));
  EXPECT_FALSE(context->setInputShape("x", Dims2(2, 2)));
  EXPECT_FALSE(context->setOptimizationProfileAsync(2, nullptr));
  EXPECT_TRUE(logged({"'x'", "profile 2"}));

  EXPECT_TRUE(context->setOptimizationProfileAsync(1, nullptr));
  EXPECT_FALSE(context->allInputDimensionsSpecified());
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  EXPECT_EQ(sizes(context->getTensorStrides("y")), (Ints{3, 1}));
  EXPECT_EQ(own(engine->createExecutionContext())->getOptimizationProfile(), 0);
}

TEST_F(Context, ReadsShapeInputsOnTheHost) {
  ASSERT_TRUE(parse(expand_model()));
  EXPECT_TRUE(network->getInput(1)->isShapeTensor());
  EXPECT_FALSE(network->getInput(0)->isShapeTensor());
  IOptimizationProfile& profile = *builder->createOptimizationProfile();
  const int32_t least[] = {1, 1};
  const int64_t most[] = {4, 5};
  profile.setShapeValues("size", Select::kMIN, least, 2);
  profile.setShapeValuesV2("size", Select::kOPT, most, 2);
  profile.setShapeValuesV2("size", Select::kMAX, most, 2);
  config->addOptimizationProfile(&profile);
  load();
  EXPECT_EQ(engine->getTensorLocation("size"), TensorLocation::kHOST);
  EXPECT_EQ(engine->getProfileTensorValuesV2("size", 0, Select::kMAX)[1], 5);
  EXPECT_TRUE(context->allInputDimensionsSpecified());
  EXPECT_FALSE(context->allInputShapesSpecified());
  EXPECT_EQ(context->inferShapes(0, nullptr), 1);

  int64_t size[] = {2, 3};
  const Buffer x(Floats{7}), y(4 * 5 * 4);
  void* const bindings[] = {x.get(), size, y.get()};
  context->setTensorAddress("size", size);
  EXPECT_EQ(sizes(context->getTensorShape("y")), (Ints{2, 3}));
  size[0] = 4;
  ASSERT_TRUE(context->executeV2(bindings));
  EXPECT_EQ(y.read(12), Floats(12, 7));
  size[0] = 9;
  EXPECT_FALSE(context->executeV2(bindings));
  EXPECT_TRUE(logged({"'size'", "9"}));
}

TEST_F(Context, AsksForOutputsOnceTheDataHasSizedThem) {
  load(nonzero_model());
  EXPECT_EQ(sizes(context->getTensorShape("y")), (Ints{1, -1}));
  EXPECT_EQ(context->getMaxOutputSize("y"), 4 * 8);
  EXPECT_FALSE(context->isStreamCapturable(nullptr));

  GrowingOutput output;
  const Buffer some(Floats{0, 5, 0, 6}), none(Floats(4)), spare(32);
  EXPECT_FALSE(context->setOutputAllocator("x", &output));
  EXPECT_TRUE(logged({"no output 'x'"}));
  context->setOutputAllocator("y", &output);
  context->setTensorAddress("x", some.get());
  ASSERT_TRUE(context->enqueueV3(nullptr));
  EXPECT_EQ(output.shape, (Ints{1, 2}));
  EXPECT_EQ(sizes(context->getTensorShape("y")), (Ints{1, 2}));
  EXPECT_EQ(output.buffer->read<int64_t>(2), (Ints{1, 3}));

  context->setTensorAddress("x", none.get());
  context->setTensorAddress("y", spare.get());
  ASSERT_TRUE(context->enqueueV3(nullptr));
  EXPECT_EQ(output.shape, (Ints{1, 0}));
  EXPECT_EQ(output.offered, spare.get());

  output.refuses = true;
  context->setTensorAddress("x", some.get());
  EXPECT_FALSE(context->enqueueV3(nullptr));
  EXPECT_TRUE(logged({"'y'", "allocator"}));
  context->setOutputAllocator("y", nullptr);
  ASSERT_TRUE(context->enqueueV3(nullptr));
  EXPECT_EQ(spare.read<int64_t>(2), (Ints{1, 3}));
}

TEST_F(Context, AllocatesAsItsStrategySays) {
  CountingAllocator allocator;
  runtime->setGpuAllocator(&allocator);
  add_profile("x", Dims2(1, 2), Dims2(2, 2));
  add_profile("x", Dims2(1, 2), Dims2(4096, 2));
  ASSERT_TRUE(parse(gram_model()));
  const std::string plan = build();
  const auto loaded = own(runtime->deserializeCudaEngine(plan.data(), plan.size()));
  constexpr uint64_t kLargestGram = 4096 * 4096 * 4;
  EXPECT_GE(loaded->getDeviceMemorySizeV2(), kLargestGram);

  EXPECT_EQ(run(*own(loaded->createExecutionContext(Strategy::kON_PROFILE_CHANGE)), kGramInput),
            kGramOutput);
  EXPECT_LT(allocator.largest, kLargestGram);
  {
    const auto changing = own(loaded->createExecutionContext(Strategy::kON_PROFILE_CHANGE));
    allocator.failing_call = allocator.calls + 1;
    EXPECT_FALSE(changing->setOptimizationProfileAsync(1, nullptr));
    EXPECT_TRUE(logged({"GPU allocator"}));
    EXPECT_EQ(run(*changing, kGramInput), kGramOutput);
    ASSERT_TRUE(changing->setOptimizationProfileAsync(1, nullptr));
    EXPECT_GE(std::exchange(allocator.largest, 0), kLargestGram);
    const int calls = allocator.calls;
    EXPECT_EQ(run(*changing, Floats(200, 1)), Floats(200, 200));
    EXPECT_EQ(allocator.calls, calls);
  }
  const auto reserving = own(loaded->createExecutionContext(Strategy::kSTATIC));
  EXPECT_GE(allocator.largest, kLargestGram);
  EXPECT_EQ(loaded->createExecutionContext(Strategy{3}), nullptr);
  EXPECT_TRUE(logged({"3 is not"}));
}

TEST_F(Context, WorksInTheCallersMemory) {
  add_profile("x", Dims2(1, 2), Dims2(64, 2));
  load(gram_model());
  context = own(engine->createExecutionContextWithoutDeviceMemory());
  EXPECT_EQ(run(*context, kGramInput), Floats());
  EXPECT_TRUE(logged({"memory"}));

  const size_t needed = context->updateDeviceMemorySizeForShapes();
  ASSERT_GT(needed, 0);
  const Floats untouched(needed / 4 + 64, -1);
  for (const bool sized : {true, false}) {
    const Buffer memory(untouched);
    sized ? context->setDeviceMemoryV2(memory.get(), static_cast<int64_t>(needed))
          : context->setDeviceMemory(memory.get());
    EXPECT_EQ(run(*context, kGramInput), kGramOutput);
    const Floats after = memory.read(untouched.size());
    EXPECT_NE(after, untouched);
    EXPECT_EQ(Floats(after.end() - 64, after.end()), Floats(64, -1));
  }
  const Buffer memory(needed);
  context->setDeviceMemoryV2(memory.get(), static_cast<int64_t>(needed) - 1);
  EXPECT_EQ(run(*context, kGramInput), Floats());
  EXPECT_TRUE(logged({std::to_string(needed).c_str()}));
}

TEST_F(Context, TakesUnboundedMemoryFromTheTemporaryAllocator) {
  CountingAllocator allocator;
  load(gram_model());
  const auto unbounded = own(engine->createExecutionContext());
  ASSERT_TRUE(unbounded->setTemporaryStorageAllocator(&allocator));
  EXPECT_EQ(run(*unbounded, Floats(200, 1)), Floats(200, 200));
  EXPECT_GE(allocator.largest, 100 * 100 * 4);
  EXPECT_TRUE(allocator.live.empty());
}

TEST_F(Context, ReportsLayerTimesAtOnceOrOnRequest) {
  load(gram_model());
  EXPECT_FALSE(context->reportToProfiler());
  EXPECT_TRUE(logged({"no profiler"}));
  Profiler profiler;
  context->setProfiler(&profiler);
  EXPECT_EQ(run(*context, kGramInput), kGramOutput);
  const Names first = std::exchange(profiler.names, {});
  ASSERT_GE(first.size(), 2);
  EXPECT_TRUE(mentions(first.back(), {"y_node"}));

  context->setEnqueueEmitsProfile(false);
  run(*context, kGramInput);
  EXPECT_TRUE(profiler.names.empty());
  EXPECT_TRUE(context->reportToProfiler());
  EXPECT_EQ(profiler.names, first);
}

TEST_F(Context, SharesOneCacheBetweenThreads) {
  load(dense_model());
  const auto settings = own(engine->createRuntimeConfig());
  const auto cache = own(settings->createRuntimeCache());
  const size_t empty = own(cache->serialize())->size();
  EXPECT_EQ(settings->getRuntimeCache(), nullptr);
  ASSERT_TRUE(settings->setRuntimeCache(*cache));
  ASSERT_TRUE(settings->setCudaGraphStrategy(CudaGraphStrategy::kWHOLE_GRAPH_CAPTURE));
  settings->setDynamicShapesKernelSpecializationStrategy(
      DynamicShapesKernelSpecializationStrategy::kEAGER);

  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      const auto mine = own(engine->createExecutionContext(settings.get()));
      EXPECT_EQ(mine->getRuntimeConfig(), settings.get());
      for (int i = 0; i < 5; ++i) EXPECT_EQ(run(*mine, kDenseInput), kDenseOutput);
    });
  }
  for (std::thread& thread : threads) thread.join();

  // Only a GPU compiles anything to keep.
  const auto saved = own(cache->serialize());
  EXPECT_EQ(saved->size() > empty, kOnGpu);
  EXPECT_TRUE(cache->reset());
  EXPECT_EQ(own(cache->serialize())->size(), empty);
  EXPECT_FALSE(cache->deserialize(saved->data(), saved->size() - 1));
  EXPECT_TRUE(logged({"IRuntimeCache::deserialize"}));
  EXPECT_TRUE(cache->deserialize(saved->data(), saved->size()));
  EXPECT_EQ(own(cache->serialize())->size(), saved->size());
}

TEST_F(Context, KeepsKernelsOnDiskUnlessItIsGivenACache) {
  const TemporaryFile unique;
  const std::string folder = unique.path() + " cache";
  const ScopedVariable variable("KILN_CACHE_DIR", folder);
  load(dense_model());
  const auto settings = own(engine->createRuntimeConfig());
  EXPECT_EQ(settings->getRuntimeCache(), nullptr);
  EXPECT_EQ(settings->getCudaGraphStrategy(), CudaGraphStrategy::kDISABLED);
  const auto cache = own(settings->createRuntimeCache());
  settings->setRuntimeCache(*cache);
  EXPECT_EQ(run(*own(engine->createExecutionContext(settings.get())), kDenseInput), kDenseOutput);
  EXPECT_FALSE(std::filesystem::exists(folder));

  load();
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
  EXPECT_EQ(std::filesystem::exists(folder), kOnGpu);  // Only a GPU compiles anything.
  context.reset();
  engine.reset();
  std::filesystem::remove_all(folder);
}

TEST_F(Context, RunsInTheCallersCudaGraph) {
  if (!kOnGpu) GTEST_SKIP() << "needs KILN_DEVICE=cuda";
  load(dense_model("2"));
  const Buffer x(kDenseInput), warm(24), y(Floats(6, -1));
  cudaStream_t stream = nullptr;
  cudaEvent_t consumed = nullptr, start = nullptr;
  cuda("cuStreamCreate", &stream, 1U);
  cuda("cuEventCreate", &consumed, 0U);
  cuda("cuEventCreate", &start, 0U);
  context->setTensorAddress("x", x.get());
  context->setTensorAddress("y", warm.get());
  context->setInputConsumedEvent(consumed);
  cuda("cuEventRecord", start, stream);
  ASSERT_TRUE(context->enqueueV3(stream));
  cuda("cuStreamSynchronize", stream);
  float elapsed = 0;
  // The driver refuses this for an event that was never recorded.
  EXPECT_NO_THROW(cuda("cuEventElapsedTime_v2", &elapsed, start, consumed));
  context->setInputConsumedEvent(nullptr);

  ASSERT_TRUE(context->isStreamCapturable(stream));
  void *graph = nullptr, *executable = nullptr;
  context->setTensorAddress("y", y.get());
  cuda("cuStreamBeginCapture_v2", stream, 0);
  EXPECT_TRUE(context->enqueueV3(stream));
  cuda("cuStreamEndCapture", stream, &graph);
  EXPECT_EQ(y.read(6), Floats(6, -1));
  cuda("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  cuda("cuGraphLaunch", executable, stream);
  cuda("cuStreamSynchronize", stream);
  EXPECT_EQ(y.read(6), kDenseOutput);

  cuda("cuGraphExecDestroy", executable);
  cuda("cuGraphDestroy", graph);
  context.reset();
  for (cudaEvent_t event : {consumed, start}) cuda("cuEventDestroy_v2", event);
  cuda("cuStreamDestroy_v2", stream);
}

TEST_F(Engine, NamesTheInputThatAnOutputUpdates) {
  ITensor* const cache = network->addInput("cache", DataType::kFLOAT, Dims4(1, 1, 4, 1));
  ITensor* const update = network->addInput("update", DataType::kFLOAT, Dims4(1, 1, 1, 1));
  ITensor* const place = network->addInput("place", DataType::kINT32, Dims{1, {1}});
  ITensor* const updated =
      network->addKVCacheUpdate(*cache, *update, *place, KVCacheMode::kLINEAR)->getOutput(0);
  updated->setName("updated");
  network->markOutput(*updated);
  load();
  EXPECT_STREQ(engine->getAliasedInputTensor("updated"), "cache");
  EXPECT_EQ(engine->getAliasedInputTensor("cache"), nullptr);

  const Buffer both(Floats{1, 2, 3, 4}), row(Floats{9}), index(std::vector<int32_t>{2});
  for (const char* name : {"cache", "updated"}) context->setTensorAddress(name, both.get());
  context->setTensorAddress("update", row.get());
  context->setTensorAddress("place", index.get());
  ASSERT_TRUE(context->enqueueV3(nullptr));
  EXPECT_EQ(both.read(4), (Floats{1, 2, 9, 4}));
}

TEST_F(Engine, GivesShapeValuesIn32BitsWhereTheyFit) {
  const Ints least = {1, 2}, most = {3, int64_t{1} << 31};
  IOptimizationProfile* const profile = builder->createOptimizationProfile();
  profile->setShapeValuesV2("size", OptProfileSelector::kMIN, least.data(), 2);
  profile->setShapeValuesV2("size", OptProfileSelector::kOPT, least.data(), 2);
  profile->setShapeValuesV2("size", OptProfileSelector::kMAX, most.data(), 2);
  config->addOptimizationProfile(profile);
  ASSERT_TRUE(parse(expand_model()));
  engine = own(builder->buildEngineWithConfig(*network, *config));
  const int32_t* const values = engine->getProfileTensorValues("size", 0, OptProfileSelector::kMIN);
  EXPECT_EQ(Ints(values, values + 2), least);
  EXPECT_EQ(engine->getProfileTensorValues("size", 0, OptProfileSelector::kMAX), nullptr);
  EXPECT_TRUE(logged({"do not fit 32 bits"}));
}

}  // namespace
}  // namespace api_test
