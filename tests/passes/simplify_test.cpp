#include <cmath>

#include "passes/pass_fixture.h"

namespace tk {
namespace {

using Fold = PassTest;
using Simplify = PassTest;

TEST_F(Fold, ComputesConstantsAndDropsDeadNodesAtLevelZero) {
  const Value x = input({batch, 300});
  unary(Op::exp, x);
  run({matmul(x, transpose(weights({300, 300}) * 2, {1, 0}))}, {.level = 0});
  EXPECT_EQ(ops(), "matmul");
  EXPECT_EQ(all(Op::constant).size(), 1);
}

TEST_F(Fold, DoesNotGrowConstants) {
  const Value outer = weights({300, 1}) + weights({1, 300});
  run({outer, expand(weights({1, 4}), {4, 4})});
  EXPECT_EQ(ops(), "add expand");
}

TEST_F(Fold, LeavesAHugeResultToRunTime) {
  const Value huge = expand(weights({1, 1}), {1 << 20, 1 << 20});
  graph.add_output("y", reduce(Reduction::sum, huge, {0, 1}));
  optimized = optimize(graph, {});
  EXPECT_EQ(ops(), "expand reduce");
}

TEST_F(Fold, StoresATiedEmbeddingOnce) {
  const Value table = weights({2100, 32});
  const Value hidden = gather(table, input({batch, length}, DType::i64), 0);
  run({matmul(hidden, transpose(table, {1, 0}))}, {.precision = DType::f16}, 2e-3);
  EXPECT_EQ(only(Op::constant).type(), (Type{DType::f16, {2100, 32}}));
}

TEST_F(Fold, MergesEqualConstants) {
  const Tensor first = *weights({40, 40}).constant();
  const Tensor second(DType::f32, {40, 40},
                      Bytes::copy(first.bytes().data(), first.bytes().size()));
  const Value x = input({40, 40});
  run({x * constant(graph, first), x + constant(graph, second), x - weights({40, 40})});
  EXPECT_EQ(all(Op::constant).size(), 2);
}

TEST_F(Fold, ReachesIntoSubgraphs) {
  const auto body = graph.relative();
  const Value two = scalar(*body, DType::f32, 2);
  body->add_output("y", body->add_input("x", {DType::f32, {batch}}) * (two / two) + two * two);
  const Attributes attributes = {{"then", body}, {"else", body}, {"shapes", Dims{batch}}};
  const Values inputs = {input({}, DType::boolean), input({batch})};
  graph.add_output("y", graph.add(Op::branch, inputs, attributes).result());
  optimized = optimize(graph, {});
  const Value sum = only(Op::branch).attributes().graph("else")->outputs()[0].value;
  ASSERT_TRUE(sum.is(Op::add) && sum.input(0).is(Op::input) && sum.input(1).is(Op::constant));
  EXPECT_EQ(sum.input(1).constant()->real(0), 4);
}

TEST_F(Simplify, ComputesEqualNodesOnce) {
  const Value x = input({batch, 4});
  run({unary(Op::tanh, x * 3) - unary(Op::tanh, x * 3), x * 2});
  EXPECT_EQ(ops(), "mul tanh sub mul");
}

TEST_F(Simplify, CancelsViews) {
  const Value x = input({batch, 2, length, 4});
  const Value merged = transpose(reshape(x, {batch * 2, length, 4}), {0, 2, 1});
  const Value back = transpose(reshape(merged, {batch, 2, 4, length}), {0, 1, 3, 2});
  run({slice_axis(concat({x * x, back}, 1), 1, 2, 2)});
  EXPECT_EQ(ops(), "");
}

TEST_F(Simplify, JoinsSlices) {
  run({slice_axis(slice_axis(input({batch, 20}), 1, 18, 9, -2), 1, 1, 3, 3)});
  EXPECT_EQ(ops(), "slice");
}

TEST_F(Simplify, CancelsOnlyCastsThatLoseNothing) {
  const Value x = input({4}, DType::f16);
  const Value y = input({4}) / 3;
  EXPECT_TRUE(run({cast(cast(x, DType::f32), DType::f16), cast(cast(y, DType::f16), DType::f32),
                   cast(cast(input({4}, DType::i8), DType::u16), DType::i32)})
                  .is(Op::input));
  EXPECT_EQ(all(Op::cast).size(), 4);
}

TEST_F(Simplify, KeepsTheSignOfZero) {
  const Value x = input({32});
  const Value zero = -(x - x);
  run({1.0 / (zero + 0.0), 1.0 / ((zero + -0.0) * 1 - 0.0)});
  EXPECT_EQ(ops(), "sub neg add div div");
}

TEST_F(Simplify, WorksOnTheSmallSideOfAnExpand) {
  const Value wide = expand(input({1, 1, 4}), {batch, length, 4});
  run({transpose(unary(Op::tanh, wide), {0, 2, 1}) + input({batch, 4, length})});
  EXPECT_EQ(ops(), "tanh reshape add");
  EXPECT_EQ(only(Op::tanh).shape(), (Shape{1, 1, 4}));
}

TEST_F(Simplify, KeepsAnExpandOfAnAxisThatMayBeOne) {
  const Dim one_or_two = graph.new_symbol("n", {1, 2});
  run({slice_axis(expand(input({one_or_two}), {2}), 0, 1, 1)});
  EXPECT_EQ(ops(), "expand slice");
}

TEST_F(Simplify, TurnsMaskArithmeticIntoOneSelect) {
  const Value inverted = 1.0 - cast(input({batch, length}, DType::boolean), DType::f32);
  run({select(cast(inverted, DType::boolean), scalar_like(inverted, -3e38), inverted)});
  EXPECT_EQ(ops(), "select");
}

TEST_F(Simplify, ExpandsSmallPowers) {
  const Value x = unary(Op::abs, input({8})) + 1;
  Values powers;
  for (const double k : {1.0, 2.0, 3.0, -1.0, 0.5, -0.5, 2.5}) {
    powers.push_back(binary(Op::pow, x, scalar_like(x, k)));
  }
  run(powers);
  EXPECT_EQ(only(Op::pow).input(1).constant()->real(0), 2.5);
}

TEST_F(Simplify, TurnsAGatherInOrderIntoAView) {
  const Value flat = reshape(input({batch, length}), {batch * length});
  const Value row = iota(graph, {batch, 1, 1}, 0) * dims_tensor(graph, {length}, {});
  run({gather(flat, row + iota(graph, {1, 1, length}, 2), 0)});
  EXPECT_EQ(ops(), "reshape");
}

TEST_F(Simplify, KeepsAGatherThatMayLeaveTheTable) {
  input({length});
  const Value positions = iota(graph, {length}, 0);
  run({gather(weights({6, 2}), positions, 0), gather(weights({5, 2}), positions, 0)});
  EXPECT_EQ(ops(), "iota slice gather");
}

class Assignments : public PassTest {
 protected:
  /// As PyTorch exports `x[:, :, start::step] = values`.
  Value assign(Value x, int64_t start, int64_t count, int64_t step,
               Reduction kind = Reduction::none) {
    Tensor places(DType::i64, {count});
    for (int64_t i = 0; i < count; ++i) places.set_integer(i, start + i * step);
    const auto flipped = [](Value y) { return transpose(y, {2, 1, 0}); };
    const Value values = input({x.dim(0), x.dim(1), count});
    return flipped(scatter(kind, flipped(x), constant(graph, places), flipped(values)));
  }
};

TEST_F(Assignments, InARowBecomeOneConcatenation) {
  run({assign(assign(assign(input({batch, 3, 9}), 0, 2, 1), 2, 1, 1), -3, 2, 1)});
  EXPECT_EQ(ops(), "slice slice concat");
  EXPECT_EQ(only(Op::concat).node().inputs.size(), 5);
}

TEST_F(Assignments, InTurnsInterleaveTheirValues) {
  run({assign(assign(input({batch, 3, 8}), 0, 4, 2), 1, 4, 2)});
  EXPECT_EQ(ops(), "reshape reshape concat reshape");
}

TEST_F(Assignments, AreRightForEveryRangeOfPlaces) {
  const Value x = input({2, length, 7});
  Values results = {assign(x, 1, 2, 1, Reduction::sum)};
  for (int64_t start = -8; start < 8; ++start) {
    for (const int64_t count : {1, 2, 3}) {
      for (const int64_t step : {-1, 0, 1, 2, 3}) results.push_back(assign(x, start, count, step));
    }
  }
  run(results, {}, 0);
}

TEST_F(Assignments, FollowOpenSizes) {
  const Value values = input({length, 3});
  run({scatter(Reduction::none, input({length + 2, 3}), iota(graph, {length}, 0) + 1, values)});
  EXPECT_EQ(ops(), "slice slice concat");
}

TEST_F(Simplify, DecidesComparisonsOfPositions) {
  const Value x = input({length});
  const Value i = iota(graph, {length}, 0);
  const Value size = dims_tensor(graph, {length}, {});
  const Value inside =
      binary(Op::bit_and, binary(Op::less, i, size), binary(Op::less_equal, scalar_like(i, 0), i));
  EXPECT_TRUE(run({select(inside, x, -x), binary(Op::less, i + 1, size)}).is(Op::input));
  EXPECT_EQ(all(Op::less).size(), 1);
}

TEST_F(Simplify, SeesThatAStoredMaskIsAllTrue) {
  const Value always = constant(graph, Tensor::of_integers(DType::boolean, {3, 1}, {1, 1, 1}));
  run({binary(Op::bit_and, input({1, 3}, DType::boolean), always)});
  EXPECT_EQ(ops(), "expand");
}

TEST_F(Simplify, KnowsThatNarrowIntegersWrap) {
  input({length});
  const Value i = cast(iota(graph, {length}, 0), DType::i8) * 50;
  EXPECT_TRUE(run({binary(Op::less, i, scalar_like(i, 0))}).is(Op::less));
}

TEST_F(Simplify, LeavesPositionsThatOutgrow64Bits) {
  input({length});
  const Value i = iota(graph, {length}, 0) * 2e9;
  const Value huge = constant(graph, Tensor::of_integers(DType::i64, {1}, {INT64_MAX}));
  const Value size = dims_tensor(graph, {length * (int64_t{1} << 30)}, {1});
  run({binary(Op::less, i * i * i * huge, size * size * size)});
  EXPECT_EQ(all(Op::less).size(), 1);
}

TEST_F(Simplify, TurnsAPoolOfTheWholeImageIntoAReduce) {
  const Value x = input({batch, 2, 3, 3});
  const Window window{{1, 1}, {1, 1}, {0, 0}, {0, 0}};
  const Window strided{{2, 2}, {1, 1}, {0, 0}, {0, 0}};
  run({pool(Reduction::mean, x, {3, 3}, window), pool(Reduction::mean, x, {2, 2}, strided)});
  EXPECT_EQ(ops(), "reduce pool");
}

TEST_F(Simplify, MovesZeroPaddingIntoAConvolution) {
  const Value x = input({batch, 2, length});
  const Window window{{2}, {1}, {1}, {0}};
  const auto padded = [&](double fill) {
    return conv(pad(x, scalar_like(x, fill), {0, 0, 1}, {0, 0, 2}), weights({2, 2, 3}), window);
  };
  run({padded(0), padded(1)});
  EXPECT_EQ(ops(), "conv pad conv");
}

TEST_F(Simplify, TakesALongChainWithoutDeepRecursion) {
  input({batch, length});
  Value x = expand(iota(graph, {1, length}, 1), {batch, length});
  for (int i = 0; i < 2000; ++i) x = transpose(x + 1, {1, 0});
  run({x});
  EXPECT_EQ(all(Op::expand).size(), 1);
}

}  // namespace
}  // namespace tk
