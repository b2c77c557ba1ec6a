// Which kernels serve a run, and when better ones take over.

#include <gtest/gtest.h>

#include <thread>

#include "cuda/bench.h"
#include "runtime/runtime_cache.h"

namespace tk::cuda {
namespace {

class CudaVariants : public OnTarget {};
INSTANTIATE_TEST_SUITE_P(, CudaVariants, testing::Values(Target::emulator, Target::gpu), name_of);

/// Two layers with a mask between them, for any number of rows.
Sample two_layers(int64_t row_count) {
  Sample s;
  const Dim rows = s.size(row_count);
  const Value hidden = matmul(s.input({rows, 32}), s.weight({32, 32})) * s.input({rows, 32});
  s.output(matmul(hidden * 0.125, s.weight({32, 16})));
  return s;
}

SharedVariant best_for(const Bench& bench, const Bindings& sizes, std::vector<int> unaligned = {}) {
  Request request(bench.plan, bench.module.extend(sizes));
  request.unaligned = std::move(unaligned);
  return bench.module.variants().best(request, Scope::point);
}

TEST_P(CudaVariants, AGraphFollowsChangingAddresses) {
  const Sample sample = sample_of("dense");
  Bench bench(*gpu, sample);
  const auto program =
      bench.program({.specialization = Specialization::eager, .cuda_graphs = true});
  for (int run = 0; run < 3; ++run) EXPECT_EQ(bench.check(*program), "");
  const emulator::Counters before = emulator::counters();
  bench.move_tensors();
  EXPECT_EQ(bench.check(*program), "");
  if (GetParam() == Target::emulator) {
    EXPECT_EQ(emulator::counters().graphs_instantiated, before.graphs_instantiated);
    EXPECT_EQ(emulator::counters().graphs_launched, before.graphs_launched + 1);
  }
  bench.move_tensors(1);
  EXPECT_EQ(bench.check(*program), "");
}

TEST_P(CudaVariants, TheCallerMayCaptureARun) {
  const Sample sample = sample_of("conv_3x3");
  Bench bench(*gpu, sample);
  const auto program =
      bench.program({.specialization = Specialization::eager, .cuda_graphs = true});
  const CapturedGraph graph(gpu, bench.stream.get(), [&] { program->run(bench.frame()); });
  program->tune();
  EXPECT_EQ(bench.check([&] { graph.launch(bench.stream.get()); }), "");
}

TEST_P(CudaVariants, LazySpecializationTakesOverWithoutAWrongResult) {
  const Sample sample = sample_of("dense_one_row");
  Bench bench(*gpu, sample);
  bench.environment.options.tuning_level = 0;  // Timing could choose another.
  const auto program = bench.program({.cuda_graphs = true});
  EXPECT_EQ(bench.check(*program), "");
  EXPECT_TRUE(contains(program->layers()[0].tactic, "pipelined"));
  EXPECT_EQ(bench.check(*program), "");
  wait_for_tasks();
  EXPECT_EQ(bench.check(*program), "");
  EXPECT_TRUE(contains(program->layers()[0].tactic, "gemv"));
}

TEST_P(CudaVariants, TheCacheKeepsTheChoiceOfTactic) {
  const Sample sample = sample_of("dense");
  Bench bench(*gpu, sample);
  int timed = 0;
  const ProgramOptions options{
      .cache = std::make_shared<RuntimeCache>(),
      .progress = [&](const std::string& phase, int, int) { timed += phase == "timing tactics"; }};
  const auto first = bench.program(options);
  first->tune();
  Bench other(*gpu, sample);
  const auto second = other.program(options);
  second->tune();
  EXPECT_EQ(timed, 1);
  EXPECT_EQ(second->layers()[0].tactic, first->layers()[0].tactic);
  EXPECT_EQ(other.check(*second), "");
}

TEST_P(CudaVariants, AShapeThatRepeatsIsTimedWithoutBeingAsked) {
  const Sample sample = two_layers(40);
  Bench bench(*gpu, sample);
  const auto cache = std::make_shared<RuntimeCache>();
  const auto program = bench.program({.cuda_graphs = true, .cache = cache});
  for (int run = 0; run < 3; ++run) EXPECT_EQ(bench.check(*program), "");
  wait_for_tasks();
  EXPECT_EQ(best_for(bench, sample.bindings)->effort, Effort::timed);
  EXPECT_FALSE(cache->choices().empty());
  for (int run = 0; run < 2; ++run) EXPECT_EQ(bench.check(*program), "");
}

TEST_P(CudaVariants, TheCallerMaySynchronizeTheDeviceDuringTiming) {
  const Sample sample = two_layers(40);
  Bench bench(*gpu, sample);
  const auto program = bench.program({.cuda_graphs = true});
  for (int run = 0; run < 3; ++run) EXPECT_EQ(bench.check(*program), "");
  std::atomic<int> failures = 0;
  {
    const std::jthread caller([&](const std::stop_token& stop) {
      const ContextScope current(*gpu);
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(20)))
        failures += driver().cuCtxSynchronize() != CUDA_SUCCESS;
    });
    wait_for_tasks();
    for (int run = 0; run < 3; ++run) EXPECT_EQ(bench.check(*program), "");
  }
  EXPECT_EQ(failures, 0);
  EXPECT_EQ(best_for(bench, sample.bindings)->effort, Effort::timed);
}

TEST_P(CudaVariants, TimingInTheBackgroundBreaksNoCapture) {
  if (GetParam() == Target::emulator) GTEST_SKIP() << "is about the driver and the libraries";
  const Sample sample = sample_of("conv_many_tiles");
  Bench bench(*gpu, sample);
  const auto program = bench.program({});
  for (int run = 0; run < 3; ++run) EXPECT_EQ(bench.check(*program), "");
  CUstream blocking = nullptr;
  KILN_CUDA(cuStreamCreate, &blocking, CU_STREAM_DEFAULT);
  const auto owner = own(gpu, blocking, &Driver::cuStreamDestroy);
  Frame frame = bench.frame();
  frame.stream = blocking;
  for (int turn = 0; turn < 3000 && best_for(bench, sample.bindings)->effort != Effort::timed;
       ++turn) {
    KILN_CUDA(cuStreamBeginCapture, blocking, CU_STREAM_CAPTURE_MODE_GLOBAL);
    program->run(frame);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    CUgraph graph = nullptr;
    ASSERT_EQ(driver().cuStreamEndCapture(blocking, &graph), CUDA_SUCCESS) << turn;
    KILN_CUDA(cuGraphDestroy, graph);
  }
  EXPECT_EQ(best_for(bench, sample.bindings)->effort, Effort::timed);
}

TEST_P(CudaVariants, ACaptureGetsSpecializedKernels) {
  const Sample sample = sample_of("dense_one_row");
  Bench bench(*gpu, sample);
  const auto program = bench.program({});
  const CapturedGraph graph(gpu, bench.stream.get(), [&] { program->run(bench.frame()); });
  EXPECT_TRUE(contains(program->layers()[0].tactic, "gemv"));
  EXPECT_EQ(bench.check([&] { graph.launch(bench.stream.get()); }), "");
}

TEST_P(CudaVariants, OneGraphServesAClassOfSizes) {
  const Sample first = two_layers(33);
  Bench bench(*gpu, first);
  const LaunchOptions context;
  std::vector<std::unique_ptr<Program>> programs;
  const auto run = [&](int64_t rows) {
    const Sample sample = two_layers(rows);
    Bench data(*gpu, sample);
    data.launch = &context;
    programs.push_back(bench.module.program(sample.bindings, {.cuda_graphs = true}));
    EXPECT_EQ(data.check(*programs.back()), "") << rows;
  };
  for (const int64_t rows : {33, 34, 35, 36}) run(rows);
  wait_for_tasks();
  // The graph was built with the kernels, and outlasts the programs that have used it.
  const emulator::Counters before = emulator::counters();
  for (const int64_t rows : {64, 39}) run(rows);
  programs.clear();
  run(50);
  if (GetParam() == Target::emulator) {
    EXPECT_EQ(emulator::counters().graphs_instantiated, before.graphs_instantiated);
    EXPECT_EQ(emulator::counters().graphs_launched, before.graphs_launched + 3);
  }
  const SharedVariant shared = best_for(bench, two_layers(60).bindings);
  EXPECT_EQ(shared->guard.scope, Scope::size_class);
  EXPECT_EQ(best_for(bench, two_layers(100).bindings), shared) << "a neighbour";
  EXPECT_EQ(best_for(bench, two_layers(1000).bindings)->guard.scope, Scope::all);
  run(0);
  run(40);
}

TEST_P(CudaVariants, ABusyClassIsCutInTwoAndThenTimed) {
  const Sample first = two_layers(65);
  Bench bench(*gpu, first);
  const auto run = [&](int64_t rows) {
    const Sample sample = two_layers(rows);
    Bench data(*gpu, sample);
    EXPECT_EQ(data.check(*bench.module.program(sample.bindings, {})), "") << rows;
  };
  const auto class_for = [&](int64_t rows) {
    wait_for_tasks();
    const SharedVariant best = best_for(bench, two_layers(rows).bindings);
    return std::pair(best->guard.sizes, best->effort);
  };
  for (int64_t rows = 65; rows < 68; ++rows) run(rows);
  EXPECT_EQ(class_for(90), std::pair(two_layers(128).bindings, Effort::modelled));
  run(68);
  EXPECT_EQ(class_for(90), std::pair(two_layers(96).bindings, Effort::modelled));
  for (int64_t rows = 69; rows < 85; ++rows) run(rows);
  EXPECT_EQ(class_for(90), std::pair(two_layers(96).bindings, Effort::timed));
  EXPECT_EQ(class_for(97), std::pair(two_layers(128).bindings, Effort::modelled));
  for (const int64_t rows : {96, 97, 87}) run(rows);
}

TEST_P(CudaVariants, AClassServesALargerBatchOfShorterSequences) {
  const auto encoder = [](int64_t batch, int64_t length) {
    Sample s;
    const Dim entries = s.size(batch);
    const Value x = matmul(s.input({entries, 2, s.size(length), 32}), s.weight({32, 32}));
    s.output(attention(x, x, x, {.scale = 0.125}));
    return s;
  };
  const Sample first = encoder(4, 31);
  Bench bench(*gpu, first);
  const LaunchOptions context;
  const auto run = [&](int64_t batch, int64_t length) {
    const Sample sample = encoder(batch, length);
    Bench data(*gpu, sample);
    data.launch = &context;
    EXPECT_EQ(data.check(*bench.module.program(sample.bindings, {.cuda_graphs = true})), "");
    wait_for_tasks();
  };
  for (const int64_t length : {31, 32}) run(4, length);
  EXPECT_EQ(best_for(bench, encoder(7, 17).bindings)->guard.sizes, encoder(4, 32).bindings);
  run(7, 17);
  run(3, 30);
}

/// Runs `count` layers at sizes of one class, and gives how many nodes the host has patched.
size_t patches_for_unseen_sizes(const Gpu& gpu, int count) {
  const auto layers = [=](int64_t rows) {
    Sample s;
    Value x = s.input({s.size(rows), 32});
    for (int layer = 0; layer < count; ++layer) {
      // On Hopper the products take tensor maps.
      x = layer % 16 == 1 ? matmul(x, s.weight({32, 32})) : normalize(x + s.weight({1, 32}), 1e-5);
    }
    s.output(x);
    // And this takes clusters, in a grid that is constant.
    const Value keys = s.input({1, 2, 512, 64});
    s.output(attention(s.input({1, 2, 1, 64}), keys, keys, {.scale = 0.125}));
    s.tolerance = 2e-2;  // Each layer rounds.
    return s;
  };
  const Sample first = layers(65);
  Bench bench(gpu, first);
  const LaunchOptions context;
  const auto run = [&](int64_t rows) {
    const Sample sample = layers(rows);
    Bench data(gpu, sample);
    data.launch = &context;
    const auto program = bench.module.program(sample.bindings, {.cuda_graphs = true});
    EXPECT_EQ(data.check(*program), "") << rows;
  };
  for (const int64_t rows : {65, 66}) run(rows);
  wait_for_tasks();
  const size_t before = emulator::counters().nodes_patched;
  for (const int64_t rows : {128, 67, 100}) run(rows);
  EXPECT_EQ(best_for(bench, layers(90).bindings)->guard.scope, Scope::size_class);
  return emulator::counters().nodes_patched - before;
}

TEST_P(CudaVariants, TheGraphsOfAClassPatchThemselves) {
  EXPECT_EQ(patches_for_unseen_sizes(*gpu, PatchTable::kMostNodes + 3), 0U);
}

TEST_P(CudaVariants, TheHostPatchesGraphsForAnOlderDriver) {
  if (GetParam() != Target::emulator) GTEST_SKIP() << "needs a driver for CUDA 12.3";
  emulator::install({.kernels_patch_graphs = false});
  EXPECT_EQ(patches_for_unseen_sizes(*gpu, 30), 3 * 31U);
}

TEST_P(CudaVariants, AnUnalignedPortChangesOnlyTheKernelsThatTouchIt) {
  const Sample sample = two_layers(72);  // Too many rows for `gemv`, which needs no alignment.
  Bench bench(*gpu, sample);
  const auto program = bench.program({.specialization = Specialization::eager,
                                      .cuda_graphs = true,
                                      .cache = std::make_shared<RuntimeCache>()});
  EXPECT_EQ(bench.check(*program), "");
  bench.misalign(1);
  for (int run = 0; run < 2; ++run) EXPECT_EQ(bench.check(*program), "");
  const SharedVariant aligned = best_for(bench, sample.bindings);
  const SharedVariant unaligned = best_for(bench, sample.bindings, {1});
  EXPECT_NE(aligned->tactics[0]->kernels[0].get(), unaligned->tactics[0]->kernels[0].get());
  EXPECT_EQ(aligned->tactics[1]->kernels[0].get(), unaligned->tactics[1]->kernels[0].get());
  bench.move_tensors();
  EXPECT_EQ(bench.check(*program), "");
}

TEST_P(CudaVariants, TuningWithoutMemoryLeavesTheChoiceToTheModel) {
  const Sample sample = two_layers(40);
  Bench bench(*gpu, sample);
  const auto program = bench.program({});
  bench.module.general_plan().settle_weights({});
  std::string warnings;
  bench.environment.options.log = Log([&](Severity, const std::string& text) { warnings += text; });
  bench.environment.options.allocator = [](size_t) -> DeviceMemory {
    fail(Fault::out_of_memory, "none is left");
  };
  program->tune();
  EXPECT_TRUE(contains(warnings, "without timing them: none is left"));
  EXPECT_EQ(bench.check(*program), "");
}

}  // namespace
}  // namespace tk::cuda
