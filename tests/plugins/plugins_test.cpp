#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "plugins/older_plugins.h"
#include "plugins/plugin_fixture.h"

namespace plugin_test {
namespace {

TEST_F(Plugins, RunAnUnknownOperatorFromASerializedEngine) {
  std::vector<TensorRTPhase> phases;
  script.on_create = [&](const auto&, TensorRTPhase phase) { phases.push_back(phase); };
  ASSERT_TRUE(parse(around("Rotate", attribute::integer("shift", 2))));
  add_profile("x", Dims2(0, 2), Dims2(1000, 2));
  load();
  EXPECT_EQ(phases, (std::vector{TensorRTPhase::kBUILD, TensorRTPhase::kRUNTIME}));
  EXPECT_EQ(sizes(script.configured.desc.dims), (Ints{-1, 2}));
  EXPECT_EQ(sizes(script.configured.min), (Ints{0, 2}));
  EXPECT_EQ(sizes(script.configured.max), (Ints{1000, 2}));
  EXPECT_GE(engine->getDeviceMemorySizeV2(), 8000);

  EXPECT_EQ(run(*context, kRows), kByTwo);
  EXPECT_EQ(run(*context, kRows), kByTwo);
  EXPECT_EQ(script.shape_changes, 1);
  EXPECT_EQ(run(*context, {1, 2, 3, 4, 5, 6}), (Floats{-3, -4, -5, -6, -1, -2}));
  EXPECT_EQ(run(*context, kRows), kByTwo);
  EXPECT_EQ(script.shape_changes, 3);

  const int before = script.alive;
  const auto second = own(engine->createExecutionContext());
  EXPECT_EQ(script.alive, before + 1);
  EXPECT_EQ(run(*second, kRows), kByTwo);
}

TEST_F(Plugins, AreToldOfANewInputAddress) {
  add_plugin(Dims2(2, 2));
  load();
  const Buffer first(kRows), second(kRows), y(kRows);
  context->setTensorAddress("y", y.get());
  std::vector<int> changes;
  for (const Buffer* x : {&first, &first, &second, &second}) {
    context->setTensorAddress("x", x->get());
    ASSERT_TRUE(context->enqueueV3(nullptr));
    changes.push_back(script.shape_changes);
  }
  EXPECT_EQ(y.read(4), (Floats{-2, 3, 4, 1}));
  EXPECT_EQ(changes, (std::vector{1, 1, 2, 2}));
}

TEST_F(Plugins, AreConfiguredByEachRunWhereSizesHaveNoBound) {
  load(around("Rotate"));
  Floats many(20'000, 1);
  many[1] = 7;
  EXPECT_EQ(run(*context, kRows), kByOne);
  EXPECT_EQ(run(*context, many).at(0), -7);
  EXPECT_EQ(sizes(script.configured.max), (Ints{10'000, 2}));
}

TEST_F(Plugins, GetAttributesInTheTypesThatTheyDeclare) {
  script.fields.insert(script.fields.end(), {{"scales", nullptr, PluginFieldType::kFLOAT32},
                                             {"window", nullptr, PluginFieldType::kDIMS},
                                             {"mode", nullptr, PluginFieldType::kCHAR},
                                             {"absent", nullptr, PluginFieldType::kINT8}});
  script.on_create = [](const PluginFieldCollection& given, TensorRTPhase) {
    ASSERT_EQ(given.nbFields, 4);
    const auto* scales = static_cast<const float*>(given.fields[1].data);
    EXPECT_EQ(Floats(scales, scales + given.fields[1].length), (Floats{3, 5}));
    EXPECT_EQ(sizes(*static_cast<const Dims*>(given.fields[2].data)), (Ints{7, 9}));
    EXPECT_STREQ(static_cast<const char*>(given.fields[3].data), "wrap");
  };
  using namespace attribute;
  EXPECT_TRUE(parse(around("Rotate", integer("shift", 1) + integers("scales", {3, 5}) +
                                         integers("window", {7, 9}) + text("mode", "wrap") +
                                         integer("undeclared", 1))));
  EXPECT_EQ(script.alive, 1);
}

TEST_F(Plugins, ReplaceAStandardOperatorOnlyWhenAsked) {
  ScriptedCreator identity(script, !kOnGpu, "Identity");
  builder->getPluginRegistry().registerCreator(identity, "");
  runtime->getPluginRegistry().registerCreator(identity, "");
  for (const bool overrides : {false, true}) {
    parser.reset();
    network = own(builder->createNetworkV2(0));
    parser = own(nvonnxparser::createParser(*network, logger));
    if (overrides) parser->setFlag(nvonnxparser::OnnxParserFlag::kENABLE_PLUGIN_OVERRIDE);
    load(around("Identity"));
    EXPECT_EQ(run(*context, kRows), overrides ? kByOne : (Floats{-1, 0, -3, -4}));
  }
}

TEST_F(Plugins, ComputeSizesFromShapesAndShapeInputs) {
  script.shapes = [](const DimsExprs* in, const DimsExprs* values, DimsExprs* out,
                     IExprBuilder& b) {
    out[0].nbDims = Dims::MAX_DIMS;
    for (int op = 0; op < Dims::MAX_DIMS; ++op) {
      out[0].d[op] = b.operation(static_cast<DimensionOperation>(op), *in[0].d[0], *values[0].d[1]);
    }
    out[1] = {1, {b.operation(DimensionOperation::kCEIL_DIV, *in[0].d[0], *b.constant(2))}};
    EXPECT_FALSE(in[0].d[0]->isConstant());
    EXPECT_EQ(in[0].d[1]->getConstantValue(), 2);
  };
  script.output_types = {DataType::kFLOAT, DataType::kINT32};
  ITensor* const numbers = network->addInput("numbers", DataType::kINT32, Dims{1, {2}});
  ITensor* const halves = add_plugin(Dims2(-1, 2), {numbers})->getOutput(1);
  halves->setName("halves");
  network->markOutput(*halves);
  load();
  const int32_t values[] = {0, 3};
  ASSERT_TRUE(engine->isShapeInferenceIO("numbers"));
  context->setInputTensorAddress("numbers", values);
  context->setInputShape("x", Dims2(7, 2));
  EXPECT_EQ(sizes(context->getTensorShape("y")), (Ints{10, 21, 7, 3, 4, 0, 0, 2}));
  EXPECT_EQ(sizes(context->getTensorShape("halves")), Ints{4});
}

TEST_F(Plugins, GiveSizesThatDependOnTheData) {
  // The positive elements in one row, and their negations in another.
  int32_t exaggeration = 0;
  script.output_types = {DataType::kFLOAT, DataType::kINT32};
  script.shapes = [](const DimsExprs* in, const DimsExprs*, DimsExprs* out, IExprBuilder& b) {
    out[0] = {2, {b.constant(2), b.declareSizeTensor(1, *in[0].d[0], *in[0].d[0])}};
    EXPECT_TRUE(out[0].d[1]->isSizeTensor());
  };
  script.run = [&](const Launch& launch) {
    EXPECT_EQ(sizes(launch.out[0].dims), (Ints{2, launch.in[0].dims.d[0]}));
    Floats kept = launch.read(0, launch.in[0].dims.d[0]);
    std::erase_if(kept, [](float x) { return x <= 0; });
    const auto count = static_cast<int32_t>(kept.size());
    for (int i = 0; i < count; ++i) kept.push_back(-kept[i]);
    launch.write(0, kept);
    launch.write(1, std::vector{count + exaggeration});
    return 0;
  };
  add_plugin(Dims{1, {-1}});
  add_profile("x", Dims{1, {1}}, Dims{1, {8}});
  load();
  EXPECT_FALSE(context->isStreamCapturable(nullptr));
  EXPECT_EQ(run_on({1, {5}}, {0, 2, -1, 5, 0}), (Floats{2, 5, -2, -5}));
  EXPECT_EQ(run_on({1, {2}}, {0, 0}), Floats());
  exaggeration = 2;
  EXPECT_EQ(run_on({1, {2}}, {0, 1}), Floats());
  EXPECT_TRUE(logged({"size of 3", "bound of 2"}));
}

TEST_F(Plugins, GetTheOnlyTypeAndFormatThatTheySupport) {
  script.supports = [](int, const PluginTensorDesc& tensor) {
    return tensor.type == DataType::kHALF && tensor.format == TensorFormat::kHWC8;
  };
  script.run = [](const Launch& launch) {
    EXPECT_EQ(sizes(launch.in[0].dims), (Ints{1, 2, 1, 2}));
    std::vector<uint16_t> pixels = launch.read<uint16_t>(0, 16);
    // 1 and 3, and then 2 and 4, in float16.
    EXPECT_EQ(pixels, (std::vector<uint16_t>{0x3c00, 0x4200, 0, 0, 0, 0, 0, 0,  //
                                             0x4000, 0x4400, 0, 0, 0, 0, 0, 0}));
    std::swap_ranges(pixels.begin(), pixels.begin() + 8, pixels.begin() + 8);
    launch.write(0, pixels);
    return 0;
  };
  add_plugin(Dims4(1, 2, 1, 2));
  load();
  EXPECT_EQ(engine->getTensorDataType("y"), DataType::kFLOAT);
  EXPECT_EQ(run_on(Dims4(1, 2, 1, 2), {1, 2, 3, 4}), (Floats{2, 1, 4, 3}));
}

TEST_F(Plugins, UpdateAnAliasedInputInPlaceOrElseInACopy) {
  script.aliased_input = 0;
  script.run = [](const Launch& launch) {
    EXPECT_EQ(launch.inputs[0], launch.outputs[0]);
    launch.write(0, Floats{launch.read(0, 1)[0] + 1});
    return 0;
  };
  add_plugin(Dims{1, {2}});
  load();
  const Buffer x(Floats{5, 9}), y(8);
  context->setTensorAddress("x", x.get());
  for (const Buffer* output : {&y, &x}) {
    context->setTensorAddress("y", output->get());
    ASSERT_TRUE(context->enqueueV3(nullptr));
    EXPECT_EQ(output->read(2), (Floats{6, 9}));
  }
}

TEST_F(Plugins, UseTheirFirstTacticUntilAllAreTimed) {
  script.tactics = {4, 9};
  load(around("Rotate", "", "2"));
  EXPECT_EQ(run(*context, kRows), kByOne);
  EXPECT_EQ(script.tactics_set, std::vector{4});

  const auto settings = own(engine->createRuntimeConfig());
  settings->setDynamicShapesKernelSpecializationStrategy(
      DynamicShapesKernelSpecializationStrategy::kEAGER);
  const auto eager = own(engine->createExecutionContext(settings.get()));
  EXPECT_EQ(run(*eager, kRows), kByOne);
  EXPECT_EQ(std::set(script.tactics_set.begin(), script.tactics_set.end()), (std::set{4, 9}));
}

TEST_F(Plugins, BorrowDeviceMemoryFromTheirContext) {
  script.on_attach = [](IPluginResourceContext& resources) {
    IGpuAllocator& allocator = *resources.getGpuAllocator();
    void* const memory = allocator.allocateAsync(16, 4096, 0, nullptr);
    EXPECT_TRUE(memory != nullptr && reinterpret_cast<uintptr_t>(memory) % 4096 == 0);
    EXPECT_TRUE(allocator.deallocateAsync(memory, nullptr));
    EXPECT_FALSE(allocator.deallocate(memory));
  };
  load(around("Rotate"));
}

TEST_F(Plugins, StayCapturable) {
  if (!kOnGpu) GTEST_SKIP() << "only a GPU has streams";
  load(around("Rotate"));
  void *stream = nullptr, *graph = nullptr, *executable = nullptr;
  cuda("cuStreamCreate", &stream, 1U);
  ASSERT_TRUE(context->isStreamCapturable(static_cast<cudaStream_t>(stream)));
  ASSERT_EQ(run(*context, {0, 0, 0, 0}), (Floats{0, 0, 0, 0}));
  const Buffer x(kRows), y(Floats(4, 99));
  context->setTensorAddress("x", x.get());
  context->setTensorAddress("y", y.get());
  cuda("cuStreamBeginCapture_v2", stream, 0);
  EXPECT_TRUE(context->enqueueV3(static_cast<cudaStream_t>(stream)));
  cuda("cuStreamEndCapture", stream, &graph);
  EXPECT_EQ(y.read(4), Floats(4, 99));

  // Larger sizes replace the memory between the stages, which the graph still needs.
  ASSERT_EQ(run(*context, Floats(600, 1)), Floats(600, -1));
  cuda("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  cuda("cuGraphLaunch", executable, stream);
  cuda("cuStreamSynchronize", stream);
  EXPECT_EQ(y.read(4), kByOne);
  cuda("cuGraphExecDestroy", executable);
  cuda("cuGraphDestroy", graph);
  cuda("cuStreamDestroy_v2", stream);
}

TEST_F(Plugins, ThatFailAreNamedAndLeaveTheContextUsable) {
  load(around("Rotate"));
  const auto sound = std::exchange(script.run, [](const Launch&) { return 42; });
  EXPECT_EQ(run(*context, kRows), Floats());
  EXPECT_TRUE(logged({"node 'turned_node'", "plugin 'Rotate' version 1", "enqueue", "42"}));
  script.run = sound;
  EXPECT_EQ(run(*context, kRows), kByOne);
}

TEST_F(Plugins, ThatBreakTheRulesFailTheBuild) {
  ASSERT_TRUE(parse(around("Rotate")));
  const auto refuses = [&](auto shapes, std::initializer_list<const char*> cause) {
    script.shapes = [=](const DimsExprs* in, const DimsExprs*, DimsExprs* out, IExprBuilder& b) {
      out[0] = shapes(*in[0].d[0], b);
    };
    return build().empty() ? logged(cause) : testing::AssertionFailure() << "it was built";
  };
  using Size = const IDimensionExpr&;
  EXPECT_TRUE(
      refuses([](Size, auto&) { return DimsExprs{1, {nullptr}}; }, {"turned_node", "null"}));
  EXPECT_TRUE(refuses([](Size, auto&) { return DimsExprs{9, {}}; }, {"rank 9"}));
  EXPECT_TRUE(refuses(
      [](Size n, auto& b) {
        return DimsExprs{1, {b.operation(DimensionOperation::kFLOOR_DIV, n, *b.constant(0))}};
      },
      {"by 0"}));
  EXPECT_TRUE(refuses([](Size n, auto& b) { return DimsExprs{1, {b.declareSizeTensor(3, n, n)}}; },
                      {"output 3 a size tensor"}));
  script.supports = [](int position, const auto&) { return position == 0; };
  EXPECT_TRUE(refuses([](Size n, auto&) { return DimsExprs{1, {&n}}; }, {"output 0", "float16"}));
}

TEST_F(Plugins, ThatAreMissingSayWhatToDo) {
  EXPECT_FALSE(parse(around("Rotate", attribute::text("plugin_version", "2"))));
  EXPECT_TRUE(logged({"turned_node", "'Rotate' version 2", "'Rotate' version 1"}));

  parser.reset();
  network = own(builder->createNetworkV2(0));
  add_plugin(Dims2(2, 2));
  const std::string plan = build();
  getPluginRegistry()->deregisterCreator(creator);
  EXPECT_FALSE(reload(plan));
  EXPECT_TRUE(logged({"'Rotate' version 1 is not registered"}));

  ScriptedCreator for_other_device(script, kOnGpu);
  runtime->getPluginRegistry().registerCreator(for_other_device, "");
  EXPECT_FALSE(reload(plan));
  EXPECT_TRUE(logged({kOnGpu ? "only for the CPU" : "runs only on a GPU"}));
}

template <class Kind>
class OlderPlugins : public Plugins {
 protected:
  OlderPlugins() {
    getPluginRegistry()->registerCreator(older_creator, kOnGpu ? "" : KILN_HOST_NAMESPACE);
    older_calls.clear();
  }
  ~OlderPlugins() override { getPluginRegistry()->deregisterCreator(older_creator); }

  OlderCreator<Kind> older_creator{!kOnGpu};
};
using OlderKinds = testing::Types<PlainV2, V2Ext, V2IOExt, V2Dynamic>;
TYPED_TEST_SUITE(OlderPlugins, OlderKinds);

TYPED_TEST(OlderPlugins, RunFromAModelOrAsALayer) {
  ASSERT_TRUE(this->parse(around("Older", attribute::integer("shift", 2))));
  this->add_profile("x", Dims2(1, 2), Dims2(3, 2));
  this->load();
  EXPECT_EQ(this->run(*this->context, kRows), kByTwo);
  EXPECT_EQ(this->run(*this->context, {1, 2, 3, 4, 5, 6}), (Floats{-3, -4, -5, -6, -1, -2}));
  this->context.reset();
  this->engine.reset();
  constexpr bool kIsAttached = !std::is_same_v<TypeParam, PlainV2>;
  EXPECT_EQ(older_calls,
            kIsAttached ? "initialize attach detach terminate " : "initialize terminate ");

  INetworkDefinition& definition = *this->network;
  ITensor* const y = definition.getOutput(0);
  IPluginV2* const plugin = new TypeParam({1}, false);
  IPluginV2Layer* const layer = definition.addPluginV2(&y, 1, *plugin);
  plugin->destroy();
  EXPECT_STREQ(layer->getPlugin().getPluginType(), "Older");
  definition.unmarkOutput(*y);
  definition.markOutput(*layer->getOutput(0));
  this->load();
  EXPECT_EQ(this->run(*this->context, kRows), (Floats{-4, -1, 0, -3}));
}

/// Found from this program, since a build may be moved to another machine.
std::filesystem::path built(const char* library) {
  return std::filesystem::canonical("/proc/self/exe").parent_path() / "../lib" / library;
}

using AttachedPlugins = OlderPlugins<V2Dynamic>;

TEST_F(AttachedPlugins, GetAHandleOfALibraryThatIsLoaded) {
  if (!kOnGpu) GTEST_SKIP() << "only a GPU has these libraries";
  const auto count = reinterpret_cast<int (*)()>(
      dlsym(dlopen(built(HANDLES_LIBRARY).c_str(), RTLD_NOW), "live_handles"));
  ASSERT_NE(count, nullptr);
  load(around("Older", attribute::integer("shift", 1)));
  EXPECT_EQ(count(), 1);
  EXPECT_NE(older_cublas, nullptr);

  config->setTacticSources(bit(TacticSource::kCUDNN));
  load();
  EXPECT_EQ(count(), 0);
  EXPECT_EQ(older_cublas, nullptr);
}

TEST_F(Plugins, ThatComeWithTensorRtAreOperators) {
  ASSERT_TRUE(initLibNvInferPlugins(&logger, ""));
  ASSERT_TRUE(initLibNvInferPlugins(nullptr, ""));
  const int32_t most = 3;
  const PluginField field("max_output_boxes", &most, PluginFieldType::kINT32, 1);
  const PluginFieldCollection fields{1, &field};
  IPluginV2* const plugin =
      getPluginRegistry()->getPluginCreator("EfficientNMS_TRT", "1")->createPlugin("nms", &fields);
  const Floats boxes = {0, 0, 4, 4, 0, 0, 4, 5, 8, 8, 9, 9};
  ITensor* const inputs[] = {
      network->addConstant(Dims3(1, 3, 4), {DataType::kFLOAT, boxes.data(), 12})->getOutput(0),
      network->addInput("x", DataType::kFLOAT, Dims3(1, 3, 1))};
  ITensor* const scores = network->addPluginV2(inputs, 2, *plugin)->getOutput(2);
  plugin->destroy();
  scores->setName("y");
  network->markOutput(*scores);
  load();
  EXPECT_EQ(run_on(Dims3(1, 3, 1), {0.75F, 1, 0.625F}), (Floats{1, 0.625F, 0}));
}

// Registries and libraries.

TEST_F(Plugins, AreFoundInARegistryAndThenInItsParent) {
  IPluginRegistry& local = runtime->getPluginRegistry();
  const char* const space = creator.getPluginNamespace();
  EXPECT_EQ(getBuilderPluginRegistry(EngineCapability::kSTANDARD), getPluginRegistry());
  EXPECT_FALSE(getPluginRegistry()->registerCreator(creator, ""));
  EXPECT_TRUE(logged({"already registered"}));
  EXPECT_EQ(local.getCreator("Rotate", "1", space), &creator);
  EXPECT_EQ(local.getCreator("Rotate", "2", space), nullptr);
  EXPECT_EQ(local.getPluginCreator("Rotate", "1", space), nullptr);

  OlderCreator<PlainV2> older(false);
  ASSERT_TRUE(local.registerCreator(older, "acme"));
  EXPECT_STREQ(older.getPluginNamespace(), "acme");
  EXPECT_EQ(local.getPluginCreator("Older", "1", "acme"), &older);
  EXPECT_EQ(builder->getPluginRegistry().getCreator("Older", "1", "acme"), nullptr);
  int32_t own_count = 0, all_count = 0;
  EXPECT_EQ(local.getAllCreators(&own_count)[0], &older);
  local.getAllCreatorsRecursive(&all_count);
  EXPECT_TRUE(own_count == 1 && all_count > 1);

  local.setParentSearchEnabled(false);
  EXPECT_EQ(local.getCreator("Rotate", "1", space), nullptr);
  EXPECT_TRUE(local.deregisterCreator(older));
  EXPECT_FALSE(local.deregisterCreator(older));
  EXPECT_EQ(local.getCreator(nullptr, "1"), nullptr);
  EXPECT_TRUE(logged({"name is null"}));
}

TEST_F(Plugins, ShareAResourceUntilTheLastLetsGo) {
  struct Resource final : IPluginResource {
    explicit Resource(int& counter) : releases(counter) {}
    int32_t release() noexcept override { return ++releases, 0; }
    IPluginResource* clone() noexcept override { return new Resource(releases); }
    int& releases;
  };
  int releases = 0;
  Resource resource(releases);
  IPluginRegistry& registry = *getPluginRegistry();
  IPluginResource* const shared = registry.acquirePluginResource("table", &resource);
  EXPECT_TRUE(shared != nullptr && shared != &resource);
  EXPECT_EQ(registry.acquirePluginResource("table", &resource), shared);
  for (const int expected : {0, 1}) {
    EXPECT_EQ(registry.releasePluginResource("table"), 0);
    EXPECT_EQ(releases, expected);
  }
  EXPECT_NE(registry.releasePluginResource("table"), 0);
  EXPECT_TRUE(logged({"no resource 'table'"}));
}

TEST_F(Plugins, ComeAndGoWithTheirLibrary) {
  IPluginRegistry& registry = builder->getPluginRegistry();
  void* const handle = registry.loadLibrary(built(SOFT_CLIP_LIBRARY).c_str());
  EXPECT_NE(registry.getCreator("SoftClip", "1", KILN_HOST_NAMESPACE), nullptr);
  EXPECT_EQ(registry.loadLibrary(built(SOFT_CLIP_LIBRARY).c_str()), nullptr);
  EXPECT_TRUE(logged({"already registered"}));
  registry.deregisterLibrary(handle);
  EXPECT_EQ(registry.getCreator("SoftClip", "1", KILN_HOST_NAMESPACE), nullptr);
  EXPECT_EQ(registry.loadLibrary("/no/such.so"), nullptr);
  EXPECT_TRUE(logged({"/no/such.so"}));
  EXPECT_EQ(registry.loadLibrary(built(KILN_LIBRARY).c_str()), nullptr);
  EXPECT_TRUE(logged({"gives no plugins"}));
}

TEST_F(Plugins, TravelInAnEngineAndLoadOnlyWhereAllowed) {
  ASSERT_NE(builder->getPluginRegistry().loadLibrary(built(ROTATE_LIBRARY).c_str()), nullptr);
  EXPECT_EQ(getPluginRegistry()->getCreator("Turn", "1"), nullptr);
  ASSERT_TRUE(parse(around("Turn")));
  // Bytes that were loaded once need no file again, so each plan gets others.
  const auto carrying = [&](const std::string& tail) {
    std::ifstream library(built(ROTATE_LIBRARY), std::ios::binary);
    const TemporaryFile copy(std::string(std::istreambuf_iterator<char>(library), {}) + tail);
    const char* const path = copy.path().c_str();
    config->setPluginsToSerialize(&path, 1);
    return build();
  };
  const std::string plan = carrying("1");
  EXPECT_FALSE(reload(plan));
  EXPECT_TRUE(logged({"setEngineHostCodeAllowed"}));

  runtime->setEngineHostCodeAllowed(true);
  runtime->setTempfileControlFlags(0);
  EXPECT_FALSE(reload(plan));
  EXPECT_TRUE(logged({"tempfile control flags"}));
  runtime->setTempfileControlFlags(bit(TempfileControlFlag::kALLOW_TEMPORARY_FILES));
  runtime->setTemporaryDirectory("/no/such");
  EXPECT_FALSE(reload(plan));
  EXPECT_TRUE(logged({"temporary file in '/no/such'"}));

  std::string folder = testing::TempDir() + "kiln plugins XXXXXX";
  runtime->setTemporaryDirectory(mkdtemp(folder.data()));
  ASSERT_TRUE(reload(plan));
  EXPECT_EQ(rmdir(folder.c_str()), 0) << "a file was left behind";
  EXPECT_EQ(run(*context, kRows), kByOne);
  EXPECT_TRUE(mentions(logger.warnings, {"Turn is attached"}));

  runtime->setTempfileControlFlags(bit(TempfileControlFlag::kALLOW_IN_MEMORY_FILES));
  ASSERT_TRUE(reload(carrying("2")));
  const auto again = own(engine->serialize());
  ASSERT_TRUE(reload({static_cast<const char*>(again->data()), again->size()}));
  EXPECT_EQ(run(*context, kRows), kByOne);
}

// The rest of the runtime.

using Runtime = TensorRt;

TEST_F(Runtime, LendsItsLoggerToTheProcess) {
  EXPECT_EQ(getLogger(), &logger);
  parser.reset();
  builder.reset();
  runtime.reset();
  EXPECT_EQ(getLogger(), nullptr);
}

TEST_F(Runtime, LoadsAnotherFromALibrary) {
  EXPECT_EQ(runtime->loadRuntime("libm.so.6"), nullptr);
  EXPECT_TRUE(logged({"not a Tensorkiln library"}));
  runtime = own(runtime->loadRuntime(built(KILN_LIBRARY).c_str()));
  ASSERT_EQ(runtime->getLogger(), &logger);
  load(dense_model());
  EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
}

TEST_F(Runtime, CallsAnAllocatorInStreamOrder) {
  struct Ordered final : IGpuAsyncAllocator {
    void* allocateAsync(uint64_t size, uint64_t, AllocatorFlags,
                        cudaStream_t on) noexcept override {
      return streams.emplace(device_allocate(size), on).first->first;
    }
    bool deallocateAsync(void* memory, cudaStream_t on) noexcept override {
      EXPECT_EQ(streams.extract(memory).mapped(), on);
      return device_free(memory), true;
    }
    void* allocate(uint64_t, uint64_t, AllocatorFlags) noexcept override { return nullptr; }
    std::map<void*, cudaStream_t> streams;
  } allocator;
  runtime->setGpuAllocator(&allocator);
  load(gram_model());
  EXPECT_EQ(run(*context, {1, 0, 0, 2}), (Floats{1, 0, 0, 8}));
  ASSERT_FALSE(allocator.streams.empty());
  EXPECT_EQ(allocator.streams.begin()->second != nullptr, kOnGpu);
  context.reset();
  engine.reset();
  EXPECT_TRUE(allocator.streams.empty());
}

// Debug tensors.

class DebugTensors : public TensorRt, public IDebugListener {
 protected:
  bool processDebugTensor(const void* address, TensorLocation, DataType type, const Dims& shape,
                          const char* name, cudaStream_t stream) override {
    EXPECT_EQ(type, DataType::kFLOAT);
    const Launch reader = {.is_host = !kOnGpu, .inputs = &address, .stream = stream};
    seen[name] = reader.read(0, volume(shape));
    return true;
  }

  using Seen = std::map<std::string, Floats>;
  Seen run_and_see() {
    EXPECT_EQ(run(*context, kDenseInput), kDenseOutput);
    return std::exchange(seen, {});
  }

  Seen seen;
};

TEST_F(DebugTensors, AreShownWhileTheyAreOn) {
  ASSERT_TRUE(parse(dense_model()));
  network->markDebug(*network->getInput(0));
  network->markDebug(*network->getLayer(1)->getOutput(0));
  load();
  EXPECT_TRUE(engine->isDebugTensor("sum"));
  EXPECT_FALSE(engine->isDebugTensor("product"));
  ASSERT_TRUE(context->setDebugListener(this));
  EXPECT_EQ(run_and_see(), Seen());
  EXPECT_EQ(context->isStreamCapturable(nullptr), kOnGpu);

  const Floats sum = {2, 4, 1, 6, 6, -2};
  ASSERT_TRUE(context->setTensorDebugState("sum", true));
  EXPECT_TRUE(context->getDebugState("sum") && !context->getDebugState("x"));
  EXPECT_FALSE(context->isStreamCapturable(nullptr));
  EXPECT_EQ(run_and_see(), (Seen{{"sum", sum}}));
  context->setAllTensorsDebugState(true);
  EXPECT_EQ(run_and_see(), (Seen{{"sum", sum}, {"x", kDenseInput}}));

  EXPECT_FALSE(context->setTensorDebugState("product", true));
  EXPECT_TRUE(logged({"'product' is not a debug tensor"}));
  EXPECT_TRUE(context->setUnfusedTensorsDebugState(true));
  EXPECT_TRUE(mentions(logger.warnings, {"without marking"}));
}

TEST_F(DebugTensors, IncludeThoseThatFusionLeaves) {
  ASSERT_TRUE(parse(dense_model()));
  ITensor& y = *network->getOutput(0);
  ITensor& square =
      *network->addMatrixMultiply(y, MatrixOperation::kNONE, y, MatrixOperation::kTRANSPOSE)
           ->getOutput(0);
  network->unmarkOutput(y);
  network->markOutput(square);
  network->markUnfusedTensorsAsDebugTensors();
  load();
  context->setDebugListener(this);
  ASSERT_TRUE(context->setUnfusedTensorsDebugState(true));
  const Floats products = {21, 36, 36, 72};
  EXPECT_EQ(run(*context, kDenseInput), products);
  std::multiset<Floats> values;
  for (const auto& [name, tensor] : seen) values.insert(tensor);
  EXPECT_EQ(values, (std::multiset{kDenseOutput, products}));
}

}  // namespace
}  // namespace plugin_test
