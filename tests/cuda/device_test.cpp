// The CUDA device against the host's evaluator, on the emulator and on a GPU.

#include <gtest/gtest.h>

#include <cmath>

#include "cuda/bench.h"
#include "cuda/compile/tactic_timer.h"
#include "cuda/cuda_device.h"
#include "passes/optimize.h"

namespace tk::cuda {
namespace {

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
    Bench bench(*gpu, sample, std::string_view(test_.name).starts_with("tf32"));
    TacticOptions options = bench.plan.specialized_options(bench.bindings);
    options.cublas = options.cudnn = target_ == Target::gpu;
    std::vector<CompiledTactics> rounds = bench.rounds(options, SIZE_MAX);
    // Kernels that are chosen for other sizes must be right for these.
    for (const int64_t typical : {1, 64, 1024}) {
      TacticOptions generic{
          .gpu = options.gpu, .indexer = Indexer(), .typical = Bindings(), .tf32 = options.tf32};
      for (int symbol = 0; bench.bindings.find(symbol); ++symbol)
        generic.typical->bind(symbol, typical);
      CompiledTactics first = bench.rounds(generic, 1)[0];
      for (size_t step = 0; step < first.size(); ++step) {
        const auto is_empty = [&](const Dim& size) { return bench.bindings.evaluate(size) <= 0; };
        if (!rounds[0][step] || std::ranges::any_of(first[step]->extents(), is_empty))
          first[step] = rounds[0][step];
      }
      rounds.push_back(first);
    }
    EXPECT_EQ(bench.check(*bench.program({})), "") << "generic";
    for (const CompiledTactics& tactics : rounds) {
      ASSERT_EQ(error_of([&] { EXPECT_EQ(bench.check(tactics), "") << names_of(tactics); }), "")
          << names_of(tactics);
    }
    if (!bench.share_caches()) return;
    for (const CompiledTactics& tactics : rounds)
      EXPECT_EQ(bench.check(tactics), "") << "in place: " << names_of(tactics);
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
    TacticOptions options = bench.plan.specialized_options(bench.bindings);
    options.cublas = options.cudnn = GetParam() == Target::gpu;
    EXPECT_EQ(bench.check(*bench.program({.specialization = Specialization::none})), "");
    for (const CompiledTactics& tactics : bench.rounds(options, SIZE_MAX))
      EXPECT_EQ(bench.check(tactics), "") << names_of(tactics);
  }
}

TEST_P(CudaDevice, WideIndicesGiveTheSameResults) {
  for (const char* name : {"movement", "orderings", "conv_3x3", "attention_masked", "depthwise"}) {
    const Sample sample = sample_of(name);
    Bench bench(*gpu, sample);
    TacticOptions options = bench.plan.specialized_options(bench.bindings);
    options.index64 = true;
    EXPECT_EQ(bench.check(bench.rounds(options, 1)[0]), "") << name;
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
    Weights of_one_plan(bench.environment);
    const DevicePlan general(bench.environment, of_one_plan, bench.plan.graph());
    EXPECT_EQ(bench.weights.size(), of_one_plan.size());
    const auto program = bench.program({.specialization = Specialization::none});
    EXPECT_LE(program->arena_size(), bench.plan.arena(bench.bindings).size);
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
  std::atomic<int> waits = 0;
  const ProgramOptions options{.progress = [&](const auto&, int, int) { ++waits; }};
  EXPECT_EQ(bench.check(*bench.program(options)), "");
  EXPECT_GT(waits.exchange(0), 0);
  for (const int64_t batch : {1, 3}) {
    const Sample token = decoder_layer(batch, 1);
    EXPECT_EQ(Bench(*gpu, token).check(*bench.module.program(token.bindings, options)), "");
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
      const DevicePlan& plan = module.general_plan();
      const TacticOptions options = plan.specialized_options(module.extend(sample.bindings));
      for (const Group& group : plan.plan().groups) {
        const GroupContext step{plan.plan(), group, options};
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
  if (!usable(*gpu).arch().wgmma) GTEST_SKIP() << "needs Hopper";
  for (const char* name : {"dense_many_tiles", "dense_deep", "conv_many_tiles"}) {
    const Sample sample = sample_of(name);
    Bench bench(*gpu, sample);
    for (const CompiledTactics& tactics :
         bench.rounds(bench.plan.specialized_options(bench.bindings), SIZE_MAX)) {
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
      difference =
          seed % 2 == 0
              ? bench.check(*bench.program({}))
              : bench.check(bench.rounds(bench.plan.specialized_options(bench.bindings), 1)[0]);
    });
    EXPECT_EQ(error + difference, "") << "seed " << seed << "\n" << to_string(*sample.graph);
  }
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
