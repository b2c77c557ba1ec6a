#include <sys/mman.h>

#include "base/error.h"
#include "eval/expressions.h"

namespace tk {
namespace {

using enum DType;

using Movement = Expressions;

TEST_F(Movement, TakesEveryWidth) {
  for (const DType type : {f64, f32, bf16, i8, u4}) {
    SCOPED_TRACE(to_string(type));
    const Value x = counting({2, 3}, type);
    EXPECT_TRUE(gives(transpose(x, {1, 0}), {0, 3, 1, 4, 2, 5}));
    EXPECT_TRUE(gives(slice(x, {1, 2}, {-1, -2}, {2, 2}), {5, 3, 2, 0}));
    EXPECT_TRUE(gives(expand(counting({2, 1}, type), {2, 3}), {0, 0, 0, 1, 1, 1}));
    EXPECT_TRUE(gives(concat({x, counting({2, 0}, type), counting({2, 1}, type)}, 1),
                      {0, 1, 2, 0, 3, 4, 5, 1}));
    EXPECT_TRUE(
        gives(pad(x, of(type, {}, {9}), {1, 0}, {0, 1}), {9, 9, 9, 9, 0, 1, 2, 9, 3, 4, 5, 9}));
    EXPECT_TRUE(gives(pad(counting({0}, type), of(type, {}, {9}), {1}, {1}), {9, 9}));
    EXPECT_TRUE(gives(gather(x, integers(i32, {-1, 3, 1, -4}), 1), {2, 0, 1, 0, 5, 0, 4, 0}));
    EXPECT_TRUE(gives(gather(x, of(i64, {}, {1}), 0), {3, 4, 5}));
    EXPECT_TRUE(gives(gather(counting({0, 2}, type), integers(i64, {0}), 0), {0, 0}));
  }
}

TEST_F(Movement, TransposesAcrossTiles) {
  Ints expected;
  for (int64_t k = 0; k < 131; ++k) {
    for (int64_t j = 0; j < 3; ++j) {
      for (int64_t i = 0; i < 70; ++i) expected.push_back((i * 3 + j) * 131 + k);
    }
  }
  EXPECT_EQ(exactly(transpose(counting({70, 3, 131}, i32), {2, 1, 0})), expected);
}

TEST_F(Movement, ReachesPastTwoToThe32Elements) {
  constexpr int64_t kSide = 70'000;
  constexpr size_t kSize = kSide * kSide;
  // Pages that are never written take no memory.
  void* memory = mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  const std::shared_ptr<void> owner(memory, [](void* data) { munmap(data, kSize); });
  Tensor large(u8, {kSide, kSide}, Bytes(owner, memory, kSize));
  large.set_integer(large.size() - 1, 7);

  const Value x = constant(graph, large);
  EXPECT_TRUE(gives(slice(x, {0, kSide - 1}, {kSide - 1, 1}, {2, 1}), {0, 7}));
  EXPECT_TRUE(gives(gather(reshape(x, {kSide * kSide}), integers(i64, {-1, -2}), 0), {7, 0}));
}

TEST_F(Movement, ScattersInOrder) {
  const Value x = floats({3, 1}, {1, 2, 3});
  const Value indices = integers(i64, {0, -3, 3, 2});
  const Value updates = floats({4, 1}, {5, 4, 9, -1});
  EXPECT_TRUE(gives(scatter(Reduction::none, x, indices, updates), {4, 2, -1}));
  EXPECT_TRUE(gives(scatter(Reduction::sum, x, indices, updates), {10, 2, 2}));
  EXPECT_TRUE(gives(scatter(Reduction::prod, x, indices, updates), {20, 2, -3}));
  EXPECT_TRUE(gives(scatter(Reduction::max, x, indices, updates), {5, 2, 3}));
}

TEST_F(Movement, Compacts) {
  const Value mask = of(boolean, {0, 1, 0, 1, 1});
  EXPECT_TRUE(gives(compact(mask, 2), {1, 3}));
  EXPECT_TRUE(gives(compact(mask, 5), {1, 3, 4, 0, 0}));
}

TEST_F(Movement, SuppressesOverlaps) {
  // Each box overlaps the next by a third of their union.
  const Value boxes = floats({1, 3, 4}, {0, 0, 1, 2, 0, 1, 1, 3, 0, 2, 1, 4});
  const Value order = of(i64, {1, 2, 4}, {0, 1, 2, 3, -1, 1, 0, 2});
  EXPECT_TRUE(gives(suppress(boxes, order, floats({}, {0.3})), {1, 0, 1, 0, 0, 1, 0, 0}));
  EXPECT_TRUE(gives(suppress(boxes, order, floats({}, {0.4})), {1, 1, 1, 0, 0, 1, 1, 1}));
}

using Axes = Expressions;

TEST_F(Axes, Reduce) {
  const Value x = counting({2, 2, 3});
  EXPECT_TRUE(gives(reduce(Reduction::sum, x, {0, 2}), {24, 42}));
  EXPECT_TRUE(gives(reduce(Reduction::mean, x, {1}), {1.5, 2.5, 3.5, 7.5, 8.5, 9.5}));
  EXPECT_TRUE(gives(reduce(Reduction::prod, x, {2}), {0, 60, 336, 990}));
  EXPECT_TRUE(gives(reduce(Reduction::min, floats({2, 2}, {kNaN, 1, 3, 2}), {1}), {kNaN, 2}));
  EXPECT_TRUE(gives(reduce(Reduction::mean, integers(i32, {-4, 1}), {0}), {-1}));
  EXPECT_TRUE(gives(reduce(Reduction::sum, expand(of(f16, {1}), {4096}), {0}), {4096}));
}

TEST_F(Axes, ReduceNothing) {
  const auto over_nothing = [&](Reduction kind, DType type) {
    return reduce(kind, of(type, {0, 1}, {}), {0});
  };
  EXPECT_TRUE(gives(over_nothing(Reduction::sum, f32), {0}));
  EXPECT_TRUE(gives(over_nothing(Reduction::prod, f32), {1}));
  EXPECT_TRUE(gives(over_nothing(Reduction::mean, f32), {kNaN}));
  EXPECT_TRUE(gives(over_nothing(Reduction::mean, i32), {0}));
  EXPECT_TRUE(gives(over_nothing(Reduction::max, f16), {-kInf}));
  EXPECT_TRUE(gives(over_nothing(Reduction::max, i8), {-128}));
  EXPECT_TRUE(gives(over_nothing(Reduction::min, u16), {65535}));
  EXPECT_TRUE(gives(over_nothing(Reduction::min, boolean), {1}));
  EXPECT_TRUE(gives(over_nothing(Reduction::max, boolean), {0}));
}

TEST_F(Axes, FindExtremesAndSort) {
  const Value x = floats({3, 4}, {1, 3, 3, 1, 5, kNaN, -kInf, kNaN, 0, -0.0, -1, -2});
  EXPECT_TRUE(gives(arg_reduce(Reduction::max, x, 1), {1, 1, 0}));
  EXPECT_TRUE(gives(arg_reduce(Reduction::max, x, 1, true), {2, 3, 1}));
  EXPECT_TRUE(gives(arg_reduce(Reduction::min, x, 1), {0, 1, 3}));
  EXPECT_TRUE(gives(sort(x, false, 4), {0, 3, 1, 2, 2, 0, 1, 3, 3, 2, 0, 1}));
  EXPECT_TRUE(gives(sort(x, true, 3), {1, 2, 0, 1, 3, 0, 0, 1, 2}));
  EXPECT_TRUE(gives(sort(integers(i64, {1, -1, 0}), false, 3), {1, 2, 0}));
  EXPECT_TRUE(gives(sort(integers(u64, {1, -1, 0}), false, 3), {2, 0, 1}));
}

TEST_F(Axes, ScanSoftmaxAndNormalize) {
  EXPECT_TRUE(gives(scan(Reduction::sum, counting({2, 3}), 1), {0, 1, 3, 3, 7, 12}));
  EXPECT_TRUE(gives(scan(Reduction::prod, integers(i8, {16, 8, 2}), 0), {16, -128, 0}));
  EXPECT_EQ(exactly(scan(Reduction::sum, counting({2000}, i32), 0)).back(), 1999000);
  EXPECT_TRUE(gives(softmax(of(f64, {3, 2}, {1000, 1000 + std::log(3), -kInf, 0, -kInf, -kInf})),
                    {0.25, 0.75, 0, 1, kNaN, kNaN}, 1e-12));
  EXPECT_TRUE(gives(normalize(floats({1e6 - 3, 1e6 + 3}), 7), {-0.75, 0.75}));
  EXPECT_TRUE(gives(normalize(floats({1, 7}), 0, false), {0.2, 1.4}, 1e-7));
}

using Contractions = Expressions;

TEST_F(Contractions, Matmul) {
  for (const DType type : {f64, f16, i32}) {
    EXPECT_TRUE(gives(matmul(-counting({2, 1, 1, 2}, type), counting({2, 2, 2}, type)),
                      {-2, -3, -6, -7, -6, -11, -26, -31}));
    EXPECT_TRUE(gives(matmul(counting({2, 0}, type), counting({0, 1}, type)), {0, 0}));
  }
}

TEST_F(Contractions, MatmulAcrossBlocks) {
  // The sum over k < 300 of (i + k) * j is j * (300 i + 44850).
  Ints expected;
  for (int64_t i = 0; i < 131; ++i) {
    for (int64_t j = 0; j < 187; ++j) expected.push_back(j * (300 * i + 44850));
  }
  for (const DType type : {f64, i64}) {
    const Value a = counting({131, 1}, type) + counting({300}, type);
    EXPECT_EQ(exactly(matmul(a, expand(counting({1, 187}, type), {300, 187}))), expected);
  }
}

TEST_F(Contractions, Conv) {
  const Value x = counting({1, 1, 3, 3});
  const Value w = floats({1, 1, 2, 2}, {1000, 100, 10, 1});
  EXPECT_TRUE(gives(conv(x, w, {{1, 1}, {1, 1}, {0, 0}, {0, 0}}), {134, 1245, 3467, 4578}));
  EXPECT_TRUE(gives(conv(x, w, {{2, 2}, {1, 1}, {1, 0}, {0, 1}}), {1, 20, 3467, 5080}));
  EXPECT_TRUE(gives(conv(x, w, {{1, 1}, {2, 2}, {0, 1}, {0, 0}}), {107, 268}));
  EXPECT_TRUE(gives(
      conv(counting({2, 4, 1}, i32), of(i32, {2, 2, 1}, {10, 1, -10, -1}), {{1}, {1}, {0}, {0}}, 2),
      {1, -23, 45, -67}));
}

TEST_F(Contractions, ConvTranspose) {
  const Value x = floats({1, 1, 2}, {1, 10});
  const Value w = floats({1, 1, 3}, {1, 2, 3});
  EXPECT_TRUE(gives(conv_transpose(x, w, {{2}, {1}, {0}, {0}}), {1, 2, 13, 20, 30}));
  EXPECT_TRUE(gives(conv_transpose(x, w, {{2}, {1}, {1}, {-1}}), {2, 13, 20, 30, 0}));
  EXPECT_TRUE(gives(conv_transpose(x, w, {{1}, {2}, {-1}, {2}}), {0, 1, 10, 2, 20}));
  EXPECT_TRUE(gives(conv_transpose(floats({1, 2, 2, 1}, {1, 2, 10, 20}), counting({2, 2, 1, 2}),
                                   {{2, 1}, {1, 1}, {0, 0}, {0, 0}}),
                    {40, 51, 0, 0, 80, 102, 62, 73, 0, 0, 124, 146}));
}

TEST_F(Contractions, PoolIgnoresPadding) {
  const Value x = -counting({1, 1, 2, 3});
  const Window window{{1, 2}, {1, 1}, {0, 1}, {0, 2}};
  EXPECT_TRUE(gives(pool(Reduction::max, x, {2, 2}, window), {0, -1, -kInf}));
  EXPECT_TRUE(gives(pool(Reduction::mean, x, {2, 2}, window), {-1.5, -3, kNaN}));
  EXPECT_TRUE(gives(pool(Reduction::max, counting({1, 2, 3}, u8), {2}, {{1}, {2}, {1}, {0}}),
                    {1, 2, 4, 5}));
}

TEST_F(Contractions, Attention) {
  // Scaled, the scores are 0 and log 3, so the weights are a quarter and three quarters.
  const Value q = of(f64, {1, 1, 2, 1}, {1, 1});
  const Value k = of(f64, {1, 1, 2, 1}, {0, 2 * std::log(3)});
  const Value v = of(f64, {1, 1, 2, 1}, {4, 8});
  const Value mask = of(f16, {1, 1, 2, 2}, {-kInf, 0, -kInf, -kInf});
  EXPECT_TRUE(gives(attention(q, k, v, {.scale = 0.5}), {7, 7}, 1e-12));
  EXPECT_TRUE(gives(attention(q, k, v, {.scale = 0.5, .causal = true}), {4, 7}, 1e-12));
  EXPECT_TRUE(gives(attention(q, k, v, {.mask = mask}), {8, kNaN}));
  EXPECT_TRUE(gives(attention(q, k, v, {.mask = mask, .zero_masked = true}), {8, 0}));
  EXPECT_TRUE(gives(attention(counting({1, 4, 1, 1}), counting({1, 2, 1, 1}),
                              floats({1, 2, 1, 1}, {5, 6}), {.causal = true}),
                    {5, 5, 6, 6}));
}

TEST(Graphs, BindSymbolsFromInputsAndCheckThem) {
  Graph graph;
  const Dim n = graph.new_symbol("n");
  const Value x = graph.add_input("x", {f32, {n}});
  graph.add_output("pairs", reshape(x + x, {n / 2, 2}));
  graph.add_output("size", dims_tensor(graph, {n * 3}, {}));
  graph.add_output("same", x);

  const auto run = [&](const Tensor& input) { return evaluate(graph, std::span(&input, 1)); };
  const std::vector<Tensor> outputs = run(Tensor::of_reals(f32, {4}, {1, 2, 3, 4}));
  EXPECT_EQ(outputs[0].shape(), (Ints{2, 2}));
  EXPECT_EQ(outputs[0].real(3), 8);
  EXPECT_EQ(outputs[1].integer(0), 12);
  EXPECT_EQ(outputs[2].real(3), 4);
  EXPECT_THROW(run(Tensor::of_reals(f32, {3}, {1, 2, 3})), Error);
  EXPECT_THROW(run(Tensor::of_reals(f64, {2}, {1, 2})), Error);
}

}  // namespace
}  // namespace tk
