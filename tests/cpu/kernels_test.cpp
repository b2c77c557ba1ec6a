#include <limits>

#include "cpu/against_eval.h"

namespace tk {
namespace {

using enum DType;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

using Chains = AgainstEval;

TEST_F(Chains, FunctionsAreAccurateOverTheirWholeRange) {
  std::vector<double> values = {0, -0.0, kInf, -kInf, kNaN, 3e38, -3e38, 0.5, 1.5, 2.5, -2.5};
  for (double x = 1e-30; x < 200; x *= x < 0.01 ? 3 : 1.003) values.insert(values.end(), {x, -x});
  const Tensor samples = Tensor::of_reals(f32, {std::ssize(values)}, values);
  for (auto op = Op::neg; op <= Op::is_nan; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    start_over();
    output(unary(op, input(samples)));
    // In a GELU's tail, rounding its argument alone costs more than that.
    const bool has_tail = op == Op::gelu || op == Op::gelu_tanh;
    EXPECT_TRUE(agrees(5e-7, has_tail ? 0.1 : 1e-31)) << to_string(op);
  }
}

TEST_F(Chains, BinaryOperationsKeepSpecialValues) {
  const std::vector<double> values = {0, 1, -1, 2.5, -3, kInf, -kInf, kNaN};
  const Value a = input(Tensor::of_reals(f32, {8, 1}, values));
  const Value b = input(Tensor::of_reals(f32, {1, 8}, values));
  for (auto op = Op::add; op <= Op::less_equal; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    output(binary(op, a, b));
  }
  for (const Op op : {Op::bit_and, Op::bit_or, Op::bit_xor}) {
    const Value flag = binary(op, binary(Op::less, a, b), unary(Op::bit_not, cast(a * b, boolean)));
    output(select(flag, a, b));
  }
  EXPECT_TRUE(agrees(2e-7));
}

TEST_F(Chains, SaturatingCastsToBytesRoundEveryTie) {
  std::vector<double> values = {0, kInf, kNaN, 1e-40, 3e38};
  for (int exponent = -20; exponent <= 17; ++exponent) {
    for (int step = 32; step < 64; ++step) {
      const auto x = static_cast<float>(std::ldexp(step, exponent - 5));
      values.insert(values.end(), {std::nextafter(x, 0.0F), x, std::nextafter(x, 1e9F)});
    }
  }
  const Value x = input(Tensor::of_reals(f32, {std::ssize(values)}, values));
  for (const DType type : {f8e4m3fn, f8e5m2, i8, u8}) {
    for (const Value y : {x, -x}) {
      output(cast(y, type));
      output(1.0 / cast(cast(y, type), f32));
    }
  }
  EXPECT_TRUE(agrees());
}

TEST_F(Chains, CastsRoundInsideAChain) {
  const Value x = input(Tensor::of_reals(f32, {7}, {0.3, -2.7, 300, 2049, 70000, -3e38, kNaN}));
  for (const DType type : {f64, f16, bf16, f8e4m3fn, f8e5m2, f4e2m1, i64, i8, u8, i4, boolean}) {
    output(-cast(cast(-x, type, false), f32));
    output(cast(-x, type, false));
  }
  output(cast(cast(cast(x, i32), i8), f32));
  EXPECT_TRUE(agrees());
}

TEST_F(Chains, HalvesOverflowWhereTheyAreStored) {
  const Value x = input(Tensor::of_reals(f16, {1, 2}, {300, 1}));
  output(x * x);
  output(cast(matmul(x, constant(*graph, Tensor::of_reals(f16, {2, 1}, {300, 1}))), f32));
  ASSERT_TRUE(agrees());
  for (const Tensor& result : run(*program)) EXPECT_EQ(result.real(0), kInf);
}

TEST_F(Chains, ReduceAnyAxesInAnyLayout) {
  for (const Ints& shape : {Ints{3, 5, 7}, {2, 3, 1100}, {300, 2, 9}, {2, 0, 3}, {1, 4, 1}}) {
    start_over();
    const Value x = input(to_shape(shape));
    for (const Ints& axes : {Ints{0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}, {0, 1, 2}}) {
      output(reduce(Reduction::mean, x * x, axes));
      output(reduce(Reduction::sum, transpose(x, {2, 0, 1}), axes));
      output(reduce(Reduction::max, unary(Op::sqrt, x + 1.875), axes));
      output(reduce(Reduction::min, cast(x, bf16), axes));
    }
    EXPECT_TRUE(agrees(1e-7));
  }
}

TEST_F(Chains, ReduceMoreThanTwoToThe31Elements) {
  constexpr int64_t kCount = (int64_t{1} << 31) + 1024;
  output(reduce(Reduction::sum, expand(input(Tensor::of_reals(f32, {1}, {1})), {kCount}), {0}));
  module = device->load(graph);
  EXPECT_EQ(run(*module->program(bindings, {}))[0].integer(0), kCount);
}

TEST_F(Chains, SoftmaxAndNormalizeRowsOfAnyLength) {
  for (const int64_t length : {1, 5, 48, 2100}) {
    const Value x = input({size(length < 16 ? 300 : 7), length});
    output(softmax(x * 20 + weight({length})));
    output(normalize(x + 3, 1e-5) * weight({length}) + x);
    output(normalize(transpose(x, {1, 0}), 1e-5, false));
    output(softmax(transpose(input({length, 40}), {1, 0})));
  }
  output(softmax(input(Tensor::of_reals(f32, {4, 2}, {-kInf, -kInf, -kInf, 0, kNaN, 0, kInf, 0}))));
  EXPECT_TRUE(agrees(2e-6));
}

using Products = AgainstEval;

TEST_F(Products, MatmulWithWeights) {
  for (const auto& [m, k, n] : {std::array{1, 1, 1},
                                {1, 70, 130},
                                {33, 200, 17},
                                {2, 21, 2064},
                                {7, 130, 1024},
                                {5, 0, 3},
                                {0, 4, 4}}) {
    const Value x = input({2, size(m), k});
    output(matmul(x, weight({k, n})) + weight({n}));
    output(matmul(x, transpose(weight({n, k}), {1, 0})) + weight({2, 1, n}));
    output(matmul(x, cast(weight({k, n}, i4), f32) * weight({n})));
    output(matmul(cast(x, f16), weight({k, n}, f16)));
  }
  EXPECT_TRUE(agrees());
}

TEST_F(Products, MatmulOfActivations) {
  for (const auto& [m, k, n] :
       {std::array{1, 1, 1}, {6, 131, 83}, {7, 19, 336}, {14, 9, 331}, {259, 3, 2}, {2, 0, 3}}) {
    const Value a = input({2, 1, m, k});
    output(matmul(a, input({1, 3, k, n})));
    output(transpose(matmul(a, transpose(input({2, n, 3, k}), {0, 2, 3, 1})), {0, 2, 1, 3}));
    output(matmul(transpose(a, {0, 1, 3, 2}), a));
    output(matmul(input({m, k}, i32) * 100'000'007, transpose(weight({n, k}, i32), {1, 0})));
  }
  EXPECT_TRUE(agrees());
}

class Windows : public AgainstEval {
 protected:
  struct Case {
    Window window;
    Shape spatial;
    Ints kernel;
  };

  /// Small inputs under wide windows, where padding does the most.
  Case random_case(bool transposed) {
    Case next;
    const int64_t axes = 1 + below(3);
    const int64_t scale = axes < 3 && below(3) == 0 ? 3 : 1;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const int64_t kernel = next.kernel.emplace_back(1 + below(1 + 2 * scale));
      const int64_t dilation = next.window.dilations.emplace_back(1 + below(2) * below(2 * scale));
      const int64_t stride = next.window.strides.emplace_back(1 + below(3));
      const int64_t reach = (kernel - 1) * dilation + 1;
      const int64_t before = below(reach) + (below(10) == 0 ? 1 : 0);
      const int64_t after = below(reach) - (transposed ? below(2) : 0);
      const int64_t least =
          transposed ? (before + after - reach) / stride + 2 : reach - before - after;
      next.window.before.emplace_back(before);
      next.window.after.emplace_back(after);
      next.spatial.emplace_back(std::max<int64_t>(least, 1) + below(5 * scale));
    }
    return next;
  }

  template <class List>
  static List after(List first, const List& rest) {
    first.insert(first.end(), rest.begin(), rest.end());
    return first;
  }
};

TEST_F(Windows, Convolutions) {
  for (int trial = 0; trial < 150; ++trial) {
    start_over();
    const bool transposed = trial % 3 == 0;
    const auto [window, spatial, kernel] = random_case(transposed);
    const int64_t groups = Ints{1, 1, 2, 17}[below(4)];
    const int64_t in = groups > 2 ? 1 : Ints{1, 3, 16, 40}[below(4)];
    const int64_t out = groups > 2 ? 1 + below(2) : Ints{1, 5, 16, 70}[below(4)];
    const Value x = input(after({1 + below(2), groups * in}, spatial));
    const Value y =
        transposed ? conv_transpose(x, weight(after({groups * in, out}, kernel)), window, groups)
                   : conv(x, weight(after({groups * out, in}, kernel)), window, groups);
    output(below(2) == 0 ? y : y + weight(after({groups * out}, Ints(kernel.size(), 1))));
    ASSERT_TRUE(agrees()) << program->layers().at(program->layers().size() / 2).tactic;
  }
}

TEST_F(Windows, ConvolutionsOfBytesAreExact) {
  const auto integers = [&](DType type, const Ints& shape, int64_t low, int64_t high) {
    Tensor tensor(type, shape);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      tensor.set_real(i, static_cast<double>(below(2) == 0 ? high : low + below(high - low)));
    }
    return tensor;
  };
  for (int trial = 0; trial < 60; ++trial) {
    start_over();
    const auto [window, spatial, kernel] = random_case(false);
    const int64_t channels = std::max(16 + below(5), 130 / element_count(kernel));
    const int64_t filters = Ints{1, 16, 21}[below(3)];
    const Ints shape = after({1 + below(2), channels}, bindings.evaluate(spatial));
    const bool is_signed = below(2) == 0;
    Value x =
        cast(input(is_signed ? integers(i8, shape, -128, 127) : integers(u8, shape, 0, 255)), f32);
    x = trial % 4 == 0 ? x : x - std::array{3.0, 100.0, -2.0, 0.5}[below(4)];
    // Without VNNI only the first limit allows integers, and the last never does.
    const int64_t limit = Ints{64, 64, 127, 130}[below(4)];
    const Tensor w = integers(f32, after({filters, channels}, kernel), -limit, limit);
    const Value y = conv(x, constant(*graph, w), window);
    output(below(2) == 0 ? y : y + weight(after({filters}, Ints(kernel.size(), 1))));
    ASSERT_TRUE(agrees(1e-6));
  }
}

TEST_F(Windows, LargeDepthwiseFilters) {
  for (const int64_t channels : {2, 43, 109}) {
    const Value y = conv(input({2, channels, 9, 20}), weight({channels, 1, 13, 13}),
                         {{1, 2}, {1, 1}, {6, 14}, {6, 6}}, channels);
    output(y + weight({channels, 1, 1}));
    output(conv(input({1, channels, 40}), weight({channels, 1, 31}), {{1}, {2}, {30}, {30}},
                channels));
  }
  EXPECT_TRUE(agrees());
}

TEST_F(Windows, DepthwiseFiltersOfOneAxisGetNoGeneralKernel) {
  output(conv(input({2, 32, 100}), weight({32, 1, 31}), {{1}, {1}, {15}, {15}}, 32));
  EXPECT_TRUE(agrees());
  const auto is_made_for_it = [](const Layer& layer) {
    return layer.tactic == "depthwise" || layer.tactic.find("_dw:") != std::string::npos;
  };
  EXPECT_TRUE(std::ranges::any_of(program->layers(), is_made_for_it));
}

TEST_F(Windows, PoolsThatLeaveTheLastAxesAlone) {
  for (const Reduction kind : {Reduction::mean, Reduction::max}) {
    const Value x = unary(Op::log, input({2, 3, 7, 37}) + 1.875);
    output(pool(kind, x, {3, 1}, {{2, 1}, {1, 1}, {1, 0}, {1, 0}}));
    output(pool(kind, x, {3, 1}, {{1, 1}, {1, 1}, {0, 0}, {0, 1}}));
  }
  EXPECT_TRUE(agrees(5e-7));
}

TEST_F(Windows, Pools) {
  for (int trial = 0; trial < 40; ++trial) {
    const auto [window, spatial, kernel] = random_case(false);
    const Value x = input(after({2, 1 + below(20)}, spatial));
    output(pool(Reduction::mean, x, kernel, window));
    output(pool(Reduction::max, unary(Op::log, x + 1.875), kernel, window));
  }
  EXPECT_TRUE(agrees(2e-7));
}

TEST_F(Windows, PoolsOfPlanes) {
  for (int trial = 0; trial < 40; ++trial) {
    auto [window, spatial, kernel] = random_case(false);
    spatial.back() = spatial.back() + 60 + below(30);
    window.strides.back() = 1 + below(2);
    const Value x = input(after({2, 1 + below(3)}, spatial));
    output(pool(Reduction::mean, x, kernel, window));
    output(pool(Reduction::max, unary(Op::log, x + 1.875), kernel, window));
  }
  EXPECT_TRUE(agrees(2e-7));
  EXPECT_EQ(std::ranges::count(program->layers(), "planes", &Layer::tactic), 80);
}

TEST_F(Windows, LargePools) {
  const Value x = input({2, 9, 17, 23});
  const Window window = {{1, 2}, {2, 1}, {3, 6}, {4, 0}};
  output(pool(Reduction::mean, x, {5, 11}, window));
  output(pool(Reduction::max, x, {5, 11}, window));
  EXPECT_TRUE(agrees(2e-7));
}

TEST_F(Windows, Triangles) {
  const Value x = input({2, 80, 70});
  const Value columns = iota(x.graph(), {1, 1, 70}, 2);
  const Value limits = iota(x.graph(), {1, 80, 1}, 1) - 5.0;
  output(select(binary(Op::less_equal, columns, limits), x, scalar_like(x, 0)));
  output(select(binary(Op::less_equal, limits, columns), x, scalar_like(x, -3)));
  EXPECT_TRUE(agrees(0));
}

TEST_F(Windows, ReluAfterAConvolutionKeepsNaN) {
  const Value x = input(Tensor::of_reals(f32, {1, 1, 3}, {kNaN, -1, 1}));
  const Value y = conv(x, weight({16, 1, 1}), {{1}, {1}, {0}, {0}});
  output(binary(Op::max, y, scalar_like(y, 0)));
  EXPECT_TRUE(agrees());
}

using Attention = AgainstEval;

TEST_F(Attention, TakesGroupsMasksAndAnyLengths) {
  for (const auto& [s, t] : {std::array{1, 70}, {3, 1}, {37, 150}, {9, 4}, {5, 0}}) {
    start_over();
    const Value q = transpose(input({2, s, 4, 19}), {0, 2, 1, 3});
    const Value k = transpose(input({2, t, 2, 19}), {0, 2, 1, 3});
    const Value v = input({2, 2, t, 21});
    const auto hiding = [&](const Shape& shape) {
      return select(input(shape, boolean), input(shape), scalar(*graph, f32, -kInf));
    };
    output(transpose(attention(q, k, v, {.scale = 0.25}), {0, 2, 1, 3}));
    output(attention(q, k, v, {.mask = cast(hiding({2, 1, 1, t}), f16), .scale = 0.25}));
    output(attention(q, k, v, {.scale = 0.25, .causal = true}));
    output(attention(q, k, v, {hiding({1, 4, s, t}), 0.25, true, true}));
    output(attention(q, k, v, {hiding({1, 1, s, 1}), 0.25, false, true}));
    EXPECT_TRUE(agrees(2e-6));
  }
}

}  // namespace
}  // namespace tk
