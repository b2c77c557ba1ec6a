#include "passes/pass_fixture.h"
#include "passes/passes.h"

namespace tk {
namespace {

using Recognize = PassTest;
using Products = PassTest;

Value mean(Value x, const Ints& axes = {-1}) { return reduce(Reduction::mean, x, axes); }
Value power(Value x, double k) { return binary(Op::pow, x, scalar_like(x, k)); }

const Window kSame{{1, 1}, {1, 1}, {1, 1}, {1, 1}};

TEST_F(Recognize, GeluInEveryAssociation) {
  const auto gate = [](Value x) { return unary(Op::erf, x / 1.4142135); };
  const Value a = input({batch, 8});
  const Value b = input({batch, 8}) * 3;
  const Value c = input({batch, 8});
  run({a * (gate(a) + 1) * 0.5, b * 0.5 * (gate(b) + 1), c * (gate(c) * 0.5 + 0.5)});
  EXPECT_EQ(ops(), "mul gelu gelu gelu");
}

TEST_F(Recognize, GeluWithTanh) {
  const Value a = input({batch, 8});
  const Value b = input({batch, 8});
  const Value factored = b * 0.7978845608 * (b * 0.044715 * b + 1);
  run({a * 0.5 * (unary(Op::tanh, (a + power(a, 3) * 0.044715) * 0.7978845608) + 1),
       b * 0.5 * (unary(Op::tanh, factored) + 1)});
  EXPECT_EQ(ops(), "gelu_tanh gelu_tanh");
}

TEST_F(Recognize, NoGeluWithOtherConstants) {
  const Value x = input({8});
  run({x * 0.5 * (unary(Op::erf, x * 0.7) + 1), x * 0.5 * (unary(Op::erf, x * 0.70710678) + 2)});
  EXPECT_TRUE(all(Op::gelu).empty());
}

TEST_F(Recognize, LayerNorm) {
  const Value x = input({batch, length, 8});
  const Value root = unary(Op::sqrt, mean(power(x - mean(x), 2)) + 1e-3);
  run({(x - mean(x)) / root * weights({8}) + weights({8})});
  EXPECT_EQ(ops(), "normalize mul add");
  EXPECT_TRUE(only(Op::normalize).attributes().flag("center"));
}

TEST_F(Recognize, RmsNormBetweenItsCasts) {
  const Value x = cast(input({batch, 8}, DType::f16) * 3e4, DType::f32);
  run({cast(x * power(mean(x * x) + 1e-12, -0.5), DType::f16)}, {}, 1e-3);
  EXPECT_EQ(ops(), "mul normalize");
  EXPECT_FALSE(only(Op::normalize).attributes().flag("center"));
}

Value length_of(Value x, double epsilon = 0) {
  const Value sum = reduce(Reduction::sum, x * x, {1});
  return unary(Op::sqrt, epsilon == 0 ? sum : sum + epsilon);
}
Value floored(Value x, double floor) {
  return x / binary(Op::max, length_of(x), scalar_like(x, floor));
}

TEST_F(Recognize, UnitVectors) {
  const Value x = input({batch, 8, length});
  run({x / length_of(x), x * (1 / length_of(x, 0.5))});
  EXPECT_EQ(all(Op::normalize).size(), 2);
  EXPECT_TRUE(all(Op::reduce).empty());
}

TEST_F(Recognize, NoFloorThatALengthMayBeNear) {
  run({floored(input({batch, 8}) * 1e-12, 1e-12),
       floored(cast(input({batch, 8}, DType::f16), DType::f32), 1)});
  EXPECT_TRUE(all(Op::normalize).empty());
}

TEST_F(Recognize, AFloorBelowAllOfFloat16) {
  const Value x = input({batch, 8}, DType::f16);
  const auto scaled = [&](double scale) { return floored(cast(x * scale, DType::f32), 1e-12); };
  run({scaled(1), scaled(0x1p-22), scaled(0)});
  EXPECT_EQ(all(Op::normalize).size(), 3);
}

TEST_F(Recognize, AFloorWhereFloat16IsAllowed) {
  run({linear(floored(linear(input({batch, 8}), 8), 1e-12), 8)}, {.precision = DType::f16}, 4e-3);
  EXPECT_EQ(only(Op::normalize).dtype(), DType::f16);
}

TEST_F(Recognize, NoFloorOnWhatStaysInFloat32) {
  run({floored(input({batch, 8}) * 1e-12, 1e-12)}, {.precision = DType::f16});
  EXPECT_TRUE(all(Op::normalize).empty());
}

TEST_F(Recognize, NormOverOtherAxes) {
  const Value x = input({batch, 4, length, 3});
  const Value y = x - mean(x, {1, 2});
  run({y / unary(Op::sqrt, mean(y * y, {1, 2}) + 0.01)});
  EXPECT_EQ(only(Op::normalize).shape(), (Shape{batch, 3, length * 4}));
}

TEST_F(Recognize, NoCenteringByAnotherMean) {
  const Value x = input({4, 4});
  const Value y = x - mean(x, {0});
  run({y / unary(Op::sqrt, mean(y * y) + 0.01)});
  EXPECT_EQ(ops(), "reduce sub normalize");
}

TEST_F(Products, BatchNormGoesIntoTheWeights) {
  const auto channels = [&] { return weights({1, 6, 1, 1}); };
  const auto batch_norm = [&](Value x) {
    return (x + channels() - channels()) / (channels() + 1) * channels() + channels();
  };
  const Value x = input({batch, 4, 5, 5});
  run({batch_norm(conv(x, weights({6, 2, 3, 3}), kSame, 2)),
       batch_norm(conv_transpose(x, weights({4, 3, 3, 3}), kSame, 2))});
  EXPECT_EQ(ops(), "conv add conv_transpose add");
}

TEST_F(Products, AScaleGoesIntoAMatmul) {
  run({linear(input({batch, length, 4}), 5) * weights({5})});
  EXPECT_EQ(ops(), "matmul add");
}

class NormScales : public Products {
 protected:
  Value norm(double scale = 1) {
    return normalize(input({batch, length, 8}), 1e-5) * weights({8}, scale) + weights({8});
  }

  std::shared_ptr<Graph> transform(const OptimizeOptions& options) const override {
    const std::shared_ptr<Graph> plain = optimize(graph, options);
    const std::shared_ptr<Graph> folded = fold_norm_scales(*plain);
    return folded ? optimize(*folded, options) : plain;
  }
};

TEST_F(NormScales, GoIntoTheNextProduct) {
  run({linear(norm(), 16), matmul(reshape(norm(), {batch * length, 8}), weights({8, 5}))});
  EXPECT_TRUE(all(Op::mul).empty());
  EXPECT_EQ(all(Op::add).size(), 2);
}

TEST_F(NormScales, StayForAResidual) {
  const Value y = norm();
  run({linear(y, 8) + y});
  EXPECT_TRUE(only(Op::matmul).input(0).is(Op::normalize));
  EXPECT_TRUE(only(Op::mul).input(0).is(Op::normalize));
}

TEST_F(NormScales, StayIfTheyAreExtremeOrOthersNeedThem) {
  const Value y = norm();
  run({linear(y, 8), y, linear(norm(1e-3), 8), linear(norm(1e3), 8)});
  for (const Value product : all(Op::matmul)) EXPECT_TRUE(product.input(0).is(Op::add));
}

class HalfNormScales : public Products {
 protected:
  Value layer(DType half, double largest_weight = 0.25) {
    const auto rounded = [=](Value x) { return cast(x, half); };
    const Value x = cast(input({batch, length, 8}, half), DType::f32);
    const Value norm = rounded(normalize(x, 1e-5)) * rounded(weights({8}, 1));
    return matmul(norm, rounded(weights({8, 16}, largest_weight)));
  }
};

TEST_F(HalfNormScales, GoIntoWeightsInFloat16) {
  run({layer(DType::f16)}, {.precision = DType::f16}, 2e-3);
  EXPECT_EQ(ops(), "normalize matmul");
}

TEST_F(HalfNormScales, StayWithoutAFlag) {
  run({layer(DType::f16)});
  EXPECT_EQ(ops(), "normalize mul matmul");
}

TEST_F(HalfNormScales, StayBesideWeightsInBfloat16) {
  run({layer(DType::bf16)}, {.precision = DType::bf16});
  EXPECT_EQ(ops(), "normalize mul matmul");
}

TEST_F(HalfNormScales, StayBesideWeightsThatCouldLeaveTheRange) {
  run({layer(DType::f16, 4000), layer(DType::f16, 1e-4)}, {.precision = DType::f16});
  EXPECT_EQ(all(Op::mul).size(), 2);
}

TEST_F(Products, AProductThatOthersReadIsNotComputedTwice) {
  const Value y = conv(input({1, 2, 4, 4}), weights({4, 2, 3, 3}), kSame);
  run({y * weights({1, 4, 1, 1}), y});
  EXPECT_EQ(ops(), "conv mul");
}

TEST_F(Products, OnlyAScaleAlongChannelsIsFolded) {
  run({conv(input({1, 2, 4, 4}), weights({4, 2, 3, 3}), kSame) * weights({4})});
  EXPECT_EQ(ops(), "conv mul");
}

TEST_F(Products, ArithmeticBeforeARoundingKeepsItsOrder) {
  run({unary(Op::round, linear(input({batch, 4}), 4) / 0.1)}, {}, 0);
  EXPECT_EQ(ops(), "matmul add div round");
}

TEST_F(Products, MatmulsOfOneValueMerge) {
  const Value x = input({batch, length, 4});
  run({linear(x, 8), matmul(x, weights({4, 16})), linear(x, 8)});
  EXPECT_EQ(ops(), "matmul add slice slice slice");
  EXPECT_EQ(only(Op::matmul).dim(-1), 32);
}

TEST_F(Products, AFeedForwardLayerBesideAttentionStaysApart) {
  const Value x = input({batch, length, 4});
  const Value gate = linear(x, 24);
  run({linear(x, 8), linear(gate * unary(Op::sigmoid, gate) * linear(x, 24), 4), -linear(x, 8)});
  Dims widths;
  for (const Value product : all(Op::matmul)) widths.push_back(product.dim(-1));
  EXPECT_EQ(widths, (Dims{16, 48, 4}));
}

TEST_F(Products, SharedWeightsAreNotCopied) {
  const Value x = input({batch, 40});
  const Value tied = weights({40, 40});
  run({matmul(matmul(x, tied), tied) * 2, matmul(x, weights({40, 8}))});
  EXPECT_EQ(ops(), "matmul matmul mul matmul");
}

TEST_F(Products, OnlyTheRowsThatAreReadAreComputed) {
  const Value x = input({batch, 6, 8});
  const Value heads = transpose(reshape(x, {batch, 6, 2, 4}), {0, 2, 1, 3});
  const Value mixed = attention(heads, heads, heads, {.mask = input({batch, 1, 6, 6})});
  const Value y = x + linear(reshape(transpose(mixed, {0, 2, 1, 3}), x.shape()), 8);
  run({slice_axis(y + linear(normalize(y, 1e-3), 8), 1, 2, 1)});
  EXPECT_EQ(only(Op::attention).shape(), (Shape{batch, 2, 1, 4}));
  for (const Value product : all(Op::matmul)) EXPECT_EQ(product.dim(1), 1);
}

TEST_F(Products, RowsThatTwoSlicesReadAreComputedTogether) {
  const Value y = linear(input({batch, 6, 8}), 8);
  run({slice_axis(y, 1, 0, 1), slice_axis(y, 1, 1, 1)});
  EXPECT_EQ(ops(), "matmul add slice slice");
}

}  // namespace
}  // namespace tk
