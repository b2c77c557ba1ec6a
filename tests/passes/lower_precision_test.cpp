#include "ir/derivation.h"
#include "passes/pass_fixture.h"

namespace tk {
namespace {

class LowerPrecision : public PassTest {
 protected:
  Value lower(const Values& outputs) { return run(outputs, {.precision = DType::f16}, 5e-3); }
};

TEST_F(LowerPrecision, CastsOnlyAtTheEdgesOfATransformerLayer) {
  const Value x = input({batch, length, 8});
  const auto heads = [&] {
    return transpose(reshape(linear(x, 8), {batch, length, 2, 4}), {0, 2, 1, 3});
  };
  const Value mixed = attention(heads(), heads(), heads(), {.scale = 0.5});
  const Value y = x + linear(reshape(transpose(mixed, {0, 2, 1, 3}), x.shape()), 8);
  const Value normal = normalize(y, 1e-12) * weights({8}) + weights({8});
  EXPECT_EQ(lower({y + linear(unary(Op::gelu, linear(normal, 16)), 8)}).dtype(), DType::f32);
  EXPECT_EQ(all(Op::cast).size(), 2);
  for (const Value weight : all(Op::constant)) EXPECT_EQ(weight.dtype(), DType::f16);
}

TEST_F(LowerPrecision, CastsOnlyAtTheEdgesOfAConvolutionalBlock) {
  const Window window{{1, 1}, {1, 1}, {0, 0}, {0, 0}};
  const auto layer = [&](Value x) {
    return conv(x, weights({4, 4, 1, 1}), window) + weights({4, 1, 1});
  };
  const Value x = pool(Reduction::max, layer(input({batch, 4, 5, 5})), {2, 2}, window);
  const Value gate = unary(Op::sigmoid, layer(reduce(Reduction::mean, x, {2, 3})));
  run({layer(x * gate)}, {.precision = DType::bf16}, 2e-2);
  EXPECT_EQ(all(Op::cast).size(), 2);
  EXPECT_EQ(only(Op::pool).dtype(), DType::bf16);
}

TEST_F(LowerPrecision, ALowestMaskStaysFinite) {
  const Value x = input({batch, 1, length, 4});
  const Value visible = input({batch, 1, length, 1}, DType::boolean);
  const Value mask = select(visible, scalar_like(x, 0), scalar_like(x, -3.4e38));
  lower({attention(x, x, x, {.mask = mask}), softmax(linear(x, 4) + mask)});
  EXPECT_EQ(only(Op::attention).dtype(), DType::f16);
  EXPECT_EQ(only(Op::softmax).dtype(), DType::f32);
}

TEST_F(LowerPrecision, AModerateBiasIsRoundedButNotItsSumWithAMask) {
  const Value x = input({batch, 2, length, 4});
  const Value places = iota(graph, {1, 1, length, 1}, 2) + iota(graph, {1, 1, 1, length}, 3);
  const auto attend = [&](double scale) {
    const Value bias = gather(weights({12}, scale), places, 0);
    return attention(x, x, x, {.mask = bias + weights({1, 2, 1, 1})});
  };
  lower({attend(2), attend(100)});
  EXPECT_EQ(all(Op::gather).at(0).dtype(), DType::f16);
  EXPECT_EQ(all(Op::gather).at(1).dtype(), DType::f32);
  for (const Value y : all(Op::attention)) EXPECT_EQ(y.input(3).dtype(), DType::f32);
}

TEST_F(LowerPrecision, ABiasStaysFloat32IfARefitMayChangeItOrASineReadsIt) {
  const Value x = input({batch, 2, length, 4});
  const Value places = iota(graph, {1, 1, length, 1}, 2) + iota(graph, {1, 1, 1, length}, 3);
  const Value table = constant(graph, as_source(*weights({12}).constant(), 0, Freedom::full));
  const Value phase = gather(weights({12}), places, 0);
  lower({attention(x, x, x, {.mask = gather(table, places, 0)}),
         attention(x, x, x, {.mask = phase}), unary(Op::sin, phase * 500)});
  for (const int i : {0, 1}) EXPECT_EQ(all(Op::gather).at(i).dtype(), DType::f32);
}

TEST_F(LowerPrecision, WhatCouldOverflowStaysFloat32) {
  const Value y = linear(input({batch, 4}), 4);
  const Value big = y * 1000;
  lower({unary(Op::sqrt, reduce(Reduction::sum, big * big, {1})),
         unary(Op::log, matmul(unary(Op::exp, y + 20), weights({4, 4}) + 1)), y * 1e7});
  EXPECT_EQ(all(Op::matmul)[0].dtype(), DType::f16);
}

TEST_F(LowerPrecision, OnlyALongSumEndsAHalfRegion) {
  for (const auto& [terms, dtype] : {std::pair(2, DType::f16), {64, DType::f32}}) {
    lower({linear(reduce(Reduction::sum, linear(input({batch, terms, 8}), 8), {1}), 8)});
    EXPECT_EQ(all(Op::matmul).back().dtype(), dtype);
  }
}

TEST_F(LowerPrecision, WeightsThatHalfCannotHoldStayFloat32) {
  const Value x = input({batch, 4});
  lower({matmul(x, weights({4, 4}, 1e6)), normalize(matmul(x, weights({4, 4}, 1e-8)), 1e-30)});
  EXPECT_TRUE(all(Op::cast).empty());
}

TEST_F(LowerPrecision, ATinyTensorIsRoundedAsATermButNotAsAFactor) {
  const Value y = linear(input({batch, 3, 4}), 4);
  const Value token = expand(weights({1, 1, 4}, 1e-7), {batch, 1, 4});
  lower({linear(concat({token, y}, 1), 4), normalize(y * weights({4}, 1e-7), 1e-30)});
  EXPECT_EQ(only(Op::concat).dtype(), DType::f16);
  EXPECT_EQ(only(Op::mul).dtype(), DType::f32);
}

TEST_F(LowerPrecision, PositionArithmeticStaysFloat32) {
  const Value x = linear(input({length, 4}), 4);
  const Value positions = cast(iota(graph, {length, 1}, 0) + 30001, DType::f32);
  const Value angles = matmul(positions * 0.5, weights({1, 4}));
  lower({linear(x * unary(Op::cos, angles), 4)});
  EXPECT_EQ(only(Op::cos).dtype(), DType::f32);
  EXPECT_EQ(all(Op::matmul).back().dtype(), DType::f16);
}

TEST_F(LowerPrecision, IntegerProductsStayExact) {
  const Value codes = cast(input({batch, 16}, DType::u8), DType::f32) + 250;
  run({matmul(codes, unary(Op::round, weights({16, 4}, 127)))}, {.precision = DType::f16}, 0);
}

TEST_F(LowerPrecision, ACacheStaysExact) {
  const Value old = input({batch, 1, past, 4}) / 3;
  const Value x = linear(input({batch, 1, length, 4}), 4);
  const Value cache = concat({old, x}, 2);
  const Value kept = lower({cache, attention(x, cache, cache, {})});
  EXPECT_TRUE(kept.is(Op::concat) && kept.input(0).is(Op::div));
  const Value keys = only(Op::attention).input(1);
  EXPECT_TRUE(keys.is(Op::cast) && keys.dtype() == DType::f16 && keys.input(0) == kept);
}

TEST_F(LowerPrecision, AGraphWithoutContractionsIsLeftAlone) {
  const Value rows = gather(weights({8, 4}), input({batch}, DType::i64), 0);
  run({softmax(rows + input({batch, 4}))}, {.precision = DType::f16}, 0);
}

}  // namespace
}  // namespace tk
