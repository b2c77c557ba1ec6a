// The CUDA device against the host's evaluator, on the emulator and on a GPU.

#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "cuda/cases.h"
#include "cuda/compile/decoding.h"
#include "cuda/compile/tactic_timer.h"
#include "cuda/cuda_device.h"
#include "cuda_driver/gpu_fixture.h"
#include "passes/optimize.h"
#include "passes/random_graph.h"
#include "runtime/runtime_cache.h"

namespace tk::cuda {
namespace {

/// One sample on a device, with each tensor in an allocation of exactly its size.
class Bench {
 public:
  Bench(const Gpu& gpu, const Sample& sample, bool tf32 = false)
      : environment(small_gpu(gpu, tf32)),
        weights(environment),
        module(environment, weights, *sample.graph),
        bindings(module.extend(sample.bindings)),
        stream(create_stream(environment.gpu)),
        sample_(sample),
        expected_(evaluate(*sample.graph, sample.inputs)) {
    move_tensors();
  }

  /// To new addresses, `skew` elements past aligned ones.
  void move_tensors(int skew = 0) {
    inputs_.clear();
    outputs_.clear();
    for (const Tensor& tensor : sample_.inputs) {
      inputs_.push_back(reserve(tensor.bytes().size(), byte_size(tensor.dtype(), skew)));
      KILN_CUDA(cuMemcpyHtoDAsync, device_address(inputs_.back()), tensor.bytes().data(),
                tensor.bytes().size(), stream.get());
    }
    for (const Tensor& tensor : expected_)
      outputs_.push_back(reserve(tensor.bytes().size(), byte_size(tensor.dtype(), skew)));
    arena_ = reserve(module.plan_memory(bindings).size, 0);
  }

  Frame frame() const { return {inputs_, outputs_, arena_, stream.get()}; }

  /// What is wrong with the outputs that `run` writes over NaNs.
  std::string check(const std::function<void()>& run) {
    KILN_CUDA(cuMemsetD8Async, device_address(arena_), 0xff, module.plan_memory(bindings).size,
              stream.get());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      KILN_CUDA(cuMemsetD8Async, device_address(outputs_[i]), 0xff, expected_[i].bytes().size(),
                stream.get());
    }
    run();
    std::vector<Tensor> actual;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Bytes& bytes = actual.emplace_back(expected_[i].dtype(), expected_[i].shape()).bytes();
      KILN_CUDA(cuMemcpyDtoHAsync, bytes.mutable_data(), device_address(outputs_[i]), bytes.size(),
                stream.get());
    }
    KILN_CUDA(cuStreamSynchronize, stream.get());
    return mismatch(expected_, actual, sample_.tolerance);
  }

  std::string check(Program& program) {
    return check([&] { program.run(frame()); });
  }

  std::string check(const CompiledTactics& tactics, int runs = 1) {
    Placement placement;
    module.place(module.plan_memory(bindings), frame(), placement);
    Executable executable(environment, module.plan(), tactics, bindings);
    executable.bind(placement);
    return check([&] {
      for (int run = 0; run < runs; ++run) executable.enqueue(stream.get());
    });
  }

  std::unique_ptr<Program> program(const ProgramOptions& options) const {
    return module.program(sample_.bindings, options);
  }

  /// Round n has the n-th candidate of each step, or its last.
  std::vector<CompiledTactics> rounds(const TacticOptions& setting, size_t most) const {
    std::vector<CompiledTactics> all;
    for (bool more = true; more && all.size() < most;) {
      more = false;
      CompiledTactics tactics;
      for (const Group& group : module.plan().groups) {
        const GroupContext step{module.plan(), group, setting};
        const Candidates list = step.is_empty() ? Candidates() : candidates(step);
        more |= list.size() > all.size() + 1;
        tactics.push_back(
            list.empty()
                ? nullptr
                : compile_tactic(environment, list[std::min(all.size(), list.size() - 1)], {}));
      }
      all.push_back(tactics);
    }
    return all;
  }

  Environment environment;
  Weights weights;
  CudaModule module;
  Bindings bindings;
  SharedStream stream;

 private:
  /// With few multiprocessors, small problems reach the tactics and the loops of large ones.
  static Environment small_gpu(Gpu gpu, bool tf32) {
    gpu.multiprocessors = std::min(gpu.multiprocessors, 8);
    gpu.has_float8_mma = gpu.capability >= 89;
    const auto shared = std::make_shared<const Gpu>(gpu);
    return {shared,
            {.allocator = [shared](size_t size) { return allocate(shared, size); }, .tf32 = tf32},
            gpu.capability >= 90};
  }

  void* reserve(size_t size, size_t offset) {
    const size_t words = std::max<size_t>((size + offset + 3) / 4, 1);
    return static_cast<char*>(memory_.emplace_back(allocate(environment.gpu, 4 * words)).get()) +
           offset;
  }

  const Sample& sample_;
  std::vector<Tensor> expected_;
  std::vector<DeviceMemory> memory_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  void* arena_ = nullptr;
};

std::string names_of(const CompiledTactics& tactics) {
  std::string names;
  for (const auto& tactic : tactics) names += tactic ? tactic->name + "; " : "";
  return names;
}

Sample sample_of(std::string_view name) {
  Sample sample;
  std::find_if(cases().begin(), cases().end(), [&](const Case& test) {
    return test.name == name;
  })->build(sample);
  return sample;
}

class CudaDevice : public OnTarget {};
INSTANTIATE_TEST_SUITE_P(, CudaDevice, testing::Values(Target::emulator, Target::gpu), name_of);

/// A test of its own for each case, so that they can be told apart and spread over processes.
class EveryCandidate : public OnTarget {
 public:
  EveryCandidate(const Case& test, Target target) : test_(test), target_(target) {}

  Target target() const override { return target_; }

  void TestBody() override {
    Sample sample;
    test_.build(sample);
    Bench bench(*gpu, sample, std::string_view(test_.name) == "dense_float32");
    TacticOptions setting = bench.module.setting(bench.bindings);
    setting.cublas = setting.cudnn = target_ == Target::gpu;
    std::vector<CompiledTactics> rounds = bench.rounds(setting, SIZE_MAX);
    // Kernels that are chosen for other sizes must be right for these.
    for (const int64_t typical : {1, 64, 1024}) {
      TacticOptions generic{
          .gpu = setting.gpu, .indexer = Indexer(), .typical = Bindings(), .tf32 = setting.tf32};
      for (int symbol = 0; bench.bindings.find(symbol); ++symbol)
        generic.typical->bind(symbol, typical);
      CompiledTactics first = bench.rounds(generic, 1)[0];
      for (size_t step = 0; step < first.size(); ++step) {
        if (!rounds[0][step] || !first[step]->serves(bench.bindings)) first[step] = rounds[0][step];
      }
      rounds.push_back(first);
    }
    EXPECT_EQ(bench.check(*bench.program({.specialization = Specialization::none})), "")
        << "generic";
    for (const CompiledTactics& tactics : rounds) {
      ASSERT_EQ(error_of([&] { EXPECT_EQ(bench.check(tactics), "") << names_of(tactics); }), "")
          << names_of(tactics);
    }
  }

 private:
  const Case& test_;
  Target target_;
};

const bool kRegistered = [] {
  for (const Case& test : cases()) {
    for (const Target target : {Target::emulator, Target::gpu}) {
      if (test.large && target == Target::emulator) continue;
      const std::string name = str("{}/{}", test.name, name_of({target, 0}));
      testing::RegisterTest("EveryCandidate", name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                            [&test, target] { return new EveryCandidate(test, target); });
    }
  }
  return true;
}();

TEST_P(CudaDevice, Tf32SparesPositionsTimesFrequencies) {
  for (const int64_t depth : {1, 4}) {
    Sample s{.tolerance = 1e-5};
    const Value frequencies = s.input({32, depth}, DType::f32) * 0.7;
    s.output(matmul(frequencies, s.input({depth, s.size(40)}, DType::f32) * 4099.0));
    Bench bench(*gpu, s, true);
    TacticOptions setting = bench.module.setting(bench.bindings);
    setting.cublas = setting.cudnn = GetParam() == Target::gpu;
    EXPECT_EQ(bench.check(*bench.program({.specialization = Specialization::none})), "");
    for (const CompiledTactics& tactics : bench.rounds(setting, SIZE_MAX))
      EXPECT_EQ(bench.check(tactics), "") << names_of(tactics);
  }
}

TEST_P(CudaDevice, WideIndicesGiveTheSameResults) {
  for (const char* name : {"movement", "orderings", "conv_3x3", "attention_masked", "depthwise"}) {
    const Sample sample = sample_of(name);
    Bench bench(*gpu, sample);
    TacticOptions setting = bench.module.setting(bench.bindings);
    setting.index64 = true;
    EXPECT_EQ(bench.check(bench.rounds(setting, 1)[0]), "") << name;
  }
}

/// A decoder's layer up to its attention, for any number of new tokens.
Sample decoder_layer(int64_t batch_size, int64_t token_count) {
  Sample s;
  const Dim batch = s.size(batch_size), tokens = s.size(token_count), past = s.size(70);
  const Value x = s.input({batch, tokens, 64});
  const auto heads = [&] {
    const Value product = matmul(normalize(x, 1e-5), s.weight({1, 64, 128})) * 0.125;
    return transpose(reshape(product, {batch, tokens, 8, 16}), {0, 2, 1, 3});
  };
  const auto extended = [&] {
    const Value old = s.input({batch, 8, past, 16}, DType::f32);
    const Value all = concat({old, cast(heads(), DType::f32)}, 2);
    s.output(all);
    return cast(all, DType::f16);
  };
  const Value q = heads(), k = extended(), v = extended();
  s.output(attention(q, k, v, {.scale = 0.25, .causal = true}));
  return s;
}

TEST_P(CudaDevice, OneTokenHasPlansOfItsOwn) {
  const auto tactics_for = [&](int64_t batch, int64_t tokens) {
    const Sample sample = decoder_layer(batch, tokens);
    Bench bench(*gpu, sample);
    const size_t weights = bench.weights.size();
    const auto module = with_decoding_plans(
        std::make_unique<CudaModule>(bench.environment, bench.weights, *sample.graph));
    EXPECT_EQ(bench.weights.size(), weights);
    const auto program = module->program(sample.bindings, {.specialization = Specialization::none});
    EXPECT_LE(program->arena_size(), bench.module.plan_memory(bench.bindings).size);
    EXPECT_EQ(bench.check(*program), "") << batch << " x " << tokens;
    std::string kinds;
    for (const Layer& layer : program->layers()) kinds += layer.tactic.substr(0, 5) + ",";
    return kinds;
  };
  EXPECT_EQ(tactics_for(1, 1), "gemv ,gemv ,gemv ,query,");
  EXPECT_TRUE(tactics_for(3, 1).ends_with("query,"));
  EXPECT_TRUE(tactics_for(1, 5).ends_with("flash,"));
}

TEST_P(CudaDevice, APromptLeavesNoTokenToWaitForTheCompiler) {
  const Sample prompt = decoder_layer(1, 5);
  Bench bench(*gpu, prompt);
  const auto module = with_decoding_plans(
      std::make_unique<CudaModule>(bench.environment, bench.weights, *prompt.graph));
  std::atomic<int> waits = 0;
  const ProgramOptions options{.progress = [&](const auto&, int, int) { ++waits; }};
  EXPECT_EQ(bench.check(*module->program(prompt.bindings, options)), "");
  EXPECT_GT(waits.exchange(0), 0);
  for (const int64_t batch : {1, 3}) {
    const Sample token = decoder_layer(batch, 1);
    EXPECT_EQ(Bench(*gpu, token).check(*module->program(token.bindings, options)), "");
  }
  EXPECT_EQ(waits, 0);
}

TEST_P(CudaDevice, NoCandidateExceedsALimitOnSharedMemory) {
  constexpr int kLimit = 48 << 10;
  // Making a tactic compiles nothing, so any machine can make Hopper's.
  Gpu hopper = *gpu;
  hopper.capability = 90;
  hopper.multiprocessors = 132;
  hopper.shared_per_block = 227 << 10;
  hopper.shared_per_multiprocessor = 228 << 10;
  const auto most_shared = [&](size_t limit) {
    const Environment environment{with_shared_limit(hopper, limit),
                                  {.allocator = [&](size_t size) { return allocate(gpu, size); }}};
    int most = 0;
    for (const Case& test : cases()) {
      const Sample sample = sample_of(test.name);
      Weights weights(environment);
      const CudaModule module(environment, weights, *sample.graph);
      const TacticOptions setting = module.setting(module.extend(sample.bindings));
      for (const Group& group : module.plan().groups) {
        const GroupContext step{module.plan(), group, setting};
        if (step.is_empty()) continue;
        const Candidates list = candidates(step);
        EXPECT_FALSE(list.empty()) << test.name;
        for (const Candidate& candidate : list) {
          for (const Launch& launch : candidate.make()) most = std::max(most, launch.shared_size);
        }
      }
    }
    return most;
  };
  EXPECT_GT(most_shared(SIZE_MAX), 4 * kLimit);
  EXPECT_LE(most_shared(kLimit) + 1024, kLimit);
}

TEST_P(CudaDevice, TensorsMayHaveMoreThanTwoBillionElements) {
  if (GetParam() == Target::emulator) GTEST_SKIP() << "too slow for the emulator";
  constexpr int64_t kRows = 65540;
  constexpr int64_t kColumns = 32768;
  const auto graph = std::make_shared<Graph>();
  const Value rows = graph->add_input("rows", {DType::u8, {kRows, 1}});
  const Value table =
      expand(rows, {kRows, kColumns}) + cast(iota(*graph, {1, kColumns}, 1), DType::u8);
  graph->add_output("table", table);
  graph->add_output(
      "sums", reduce(Reduction::sum, cast(slice_axis(table, 1, kColumns - 2, 2), DType::i32), {1}));

  Tensor input(DType::u8, {kRows, 1});
  for (int64_t i = 0; i < kRows; ++i) input.set_integer(i, i % 251);
  const auto device = open_cuda_device({}, {});
  const auto module = device->load(graph);
  const auto program = module->program({}, {});
  const std::array<const void*, 1> inputs = {upload(input)};
  const std::array<void*, 2> outputs = {buffer(kRows * kColumns), buffer(4 * kRows)};
  program->run({inputs, outputs, buffer(program->arena_size()), stream.get()});
  const Ints sums = integers(outputs[1], kRows);
  for (int64_t i = 0; i < kRows; ++i)
    ASSERT_EQ(sums[i], (i % 251 + 254) % 256 + (i % 251 + 255) % 256) << i;
}

/// Blocks of a cluster signal one another, and a fault there shows once in many launches.
TEST_P(CudaDevice, ClustersSurviveManyLaunches) {
  if (gpu->capability != 90) GTEST_SKIP() << "needs Hopper";
  for (const char* name : {"dense_many_tiles", "dense_deep", "conv_many_tiles"}) {
    const Sample sample = sample_of(name);
    Bench bench(*gpu, sample);
    for (const CompiledTactics& tactics :
         bench.rounds(bench.module.setting(bench.bindings), SIZE_MAX)) {
      EXPECT_EQ(bench.check(tactics, 200), "") << names_of(tactics);
    }
  }
}

TEST_P(CudaDevice, RandomGraphsAgreeWithTheHost) {
  const char* first = std::getenv("KILN_RANDOM_SEED");
  const int start = first == nullptr ? 0 : std::stoi(first);
  for (int seed = start; seed < start + random_graph_count(12); ++seed) {
    const RandomGraph random = random_graph(seed);
    Sample sample{.graph = seed % 4 < 2 ? random.graph : optimize(*random.graph, {}),
                  .inputs = random_inputs(*random.graph, seed),
                  .tolerance = random.tolerance};
    for (size_t i = 0; i < sample.inputs.size(); ++i) {
      const Shape& shape = sample.graph->inputs()[i].shape();
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (const auto symbol = shape[axis].symbol_id())
          sample.bindings.bind(*symbol, sample.inputs[i].shape()[axis]);
      }
    }
    std::string difference;
    const std::string error = error_of([&] {
      Bench bench(*gpu, sample);
      difference = seed % 2 == 0
                       ? bench.check(*bench.program({.specialization = Specialization::none}))
                       : bench.check(bench.rounds(bench.module.setting(bench.bindings), 1)[0]);
    });
    EXPECT_EQ(error + difference, "") << "seed " << seed << "\n" << to_string(*sample.graph);
  }
}

TEST_P(CudaDevice, AGraphFollowsChangingAddresses) {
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

TEST_P(CudaDevice, TheCallerMayCaptureARun) {
  const Sample sample = sample_of("conv_3x3");
  Bench bench(*gpu, sample);
  const auto program =
      bench.program({.specialization = Specialization::eager, .cuda_graphs = true});
  const LaunchGraph graph(gpu, bench.stream.get(), [&] { program->run(bench.frame()); });
  program->tune();
  EXPECT_EQ(bench.check([&] { graph.launch(bench.stream.get()); }), "");
}

TEST_P(CudaDevice, LazySpecializationTakesOverWithoutAWrongResult) {
  const Sample sample = sample_of("dense_one_row");
  Bench bench(*gpu, sample);
  const auto program = bench.program({.cuda_graphs = true});
  EXPECT_EQ(bench.check(*program), "");
  EXPECT_TRUE(contains(program->layers()[0].tactic, "pipelined"));
  for (int run = 0; run < 3000 && !contains(program->layers()[0].tactic, "gemv"); ++run) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    ASSERT_EQ(bench.check(*program), "");
  }
  EXPECT_TRUE(contains(program->layers()[0].tactic, "gemv"));
}

TEST_P(CudaDevice, TheCacheKeepsTheChoiceOfTactic) {
  const Sample sample = sample_of("dense");
  Bench bench(*gpu, sample);
  int timed = 0;
  const ProgramOptions options{
      .cache = std::make_shared<RuntimeCache>(),
      .progress = [&](const std::string& phase, int, int) { timed += phase == "timing tactics"; }};
  const auto first = bench.program(options);
  first->tune();
  const auto second = bench.program(options);
  second->tune();
  EXPECT_EQ(timed, 1);
  EXPECT_EQ(second->layers()[0].tactic, first->layers()[0].tactic);
  EXPECT_EQ(bench.check(*second), "");
}

TEST(TacticTimer, RejectsAResultThatIsWrongOrUnwritten) {
  const auto tensors = [](const std::vector<double>& values) {
    return std::vector{Tensor::of_reals(DType::f32, {3}, values)};
  };
  EXPECT_TRUE(agree(tensors({1, 2, INFINITY}), tensors({1.001, 2, NAN})));
  EXPECT_FALSE(agree(tensors({1, 2, 3}), tensors({1, 3, 2})));
  EXPECT_FALSE(agree(tensors({1, 2, 3}), tensors({1, 2, NAN})));
}

}  // namespace
}  // namespace tk::cuda
