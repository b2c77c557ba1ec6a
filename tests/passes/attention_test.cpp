#include <cmath>

#include "passes/pass_fixture.h"

namespace tk {
namespace {

constexpr double kLowest = -0x1.fffffep127;

class Attention : public PassTest {
 protected:
  static Value swapped(Value x) { return move_axis(x, -1, -2); }
  static Value both(Value a, Value b) { return binary(Op::bit_and, a, b); }

  Value scores() const { return matmul(q, swapped(k)) * 0.5; }
  Value mix(Value scores) const { return matmul(softmax(scores), v); }
  Value guarded_mix(Value scores) const {
    const Value p = softmax(scores);
    return matmul(select(unary(Op::is_nan, p), scalar_like(p, 0), p), v);
  }
  Value additive(Value visible, double fill) const {
    return select(visible, scalar_like(q, 0), scalar_like(q, fill));
  }
  Value row() { return iota(graph, {1, 1, length, 1}, 2); }
  Value column() { return iota(graph, {1, 1, 1, k.dim(2)}, 3); }
  Value triangle(const Dim& offset = 0) {
    return binary(Op::less_equal, column(), row() + dims_tensor(graph, {offset}, {}));
  }
  Value padding() { return input({batch, 1, 1, length}, DType::boolean); }

  bool is_causal() const { return only(Op::attention).attributes().flag("causal"); }
  Shape mask_shape() const { return only(Op::attention).input(3).shape(); }

  Value q = input({batch, 4, length, 8});
  Value k = input({batch, 4, length, 8});
  Value v = input({batch, 4, length, 3});
};

TEST_F(Attention, TakesAScaleSplitOverQueriesAndKeysTransposedThroughReshapes) {
  const Value flat = swapped(reshape(k, {batch * 4, length, 8}));
  run({mix(matmul(q * 0.5, reshape(flat, {batch, 4, 8, length}) * 0.5) / 2)});
  EXPECT_EQ(ops(), "attention");
  EXPECT_EQ(only(Op::attention).attributes().real("scale"), 0.125);
}

TEST_F(Attention, TakesMergedHeadsWithAMaskBetweenReshapes) {
  const auto merged = [&](Value x) { return reshape(x, {batch * 4, x.dim(2), x.dim(3)}); };
  const Value split = reshape(matmul(merged(q), swapped(merged(k))), {batch, 4, length, length});
  run({matmul(softmax(merged(split + additive(padding(), kLowest))), merged(v))});
  EXPECT_EQ(ops(), "select attention reshape");
  EXPECT_EQ(mask_shape(), (Shape{batch, 1, 1, length}));
}

TEST_F(Attention, TakesApartHeadsThatWereMergedBehindTheLength) {
  const auto heads = [&] {
    return transpose(reshape(input({length, batch, 32}), {length, batch * 4, 8}), {1, 0, 2});
  };
  const Value mask = expand(additive(padding(), kLowest), {batch, 4, 1, length});
  const Value merged = matmul(heads() * 0.5, swapped(heads()));
  run({matmul(softmax(merged + reshape(mask, {batch * 4, 1, length})), heads())});
  EXPECT_EQ(only(Op::attention).shape(), (Shape{batch, 4, length, 8}));
  EXPECT_EQ(mask_shape(), (Shape{batch, 1, 1, length}));
}

TEST_F(Attention, AProductOfMergedHeadsRepeatsNoTable) {
  const Value table = expand(input({1, 4, 8, 5}), {batch, 4, 8, 5});
  run({matmul(reshape(q, {batch * 4, length, 8}), reshape(table, {batch * 4, 8, 5}))});
  EXPECT_EQ(ops(), "matmul reshape");
}

TEST_F(Attention, TakesAFloorThatKeepsMasksFinite) {
  const Value sum = scores() + additive(padding(), kLowest) + additive(triangle(), kLowest);
  run({mix(binary(Op::max, sum, scalar_like(sum, kLowest)))});
  EXPECT_TRUE(all(Op::softmax).empty());
}

TEST_F(Attention, LeavesAFloorThatScoresReach) {
  run({mix(binary(Op::max, scores(), scalar_like(q, 0)))});
  EXPECT_TRUE(all(Op::attention).empty());
}

TEST_F(Attention, GivesTheQueriesAScaleForEachHead) {
  run({mix(matmul(q, swapped(k)) * input({1, 4, 1, 1}) + input({1, 4, length, length}))});
  EXPECT_EQ(ops(), "mul attention");
}

TEST_F(Attention, LeavesAScaleForEachKey) {
  run({mix(matmul(q, swapped(k)) * input({1, 1, 1, length}))});
  EXPECT_TRUE(all(Op::attention).empty());
}

TEST_F(Attention, TakesATransposedResult) {
  const Value channels_first = input({batch, 4, 3, length});
  run({matmul(channels_first, swapped(softmax(scores() + additive(padding(), kLowest))))});
  EXPECT_EQ(ops(), "select transpose attention transpose");
}

TEST_F(Attention, LeavesWeightsThatAreSummedOverTheQueries) {
  run({matmul(swapped(v), softmax(scores())), matmul(swapped(softmax(scores() * 2)), v)});
  EXPECT_TRUE(all(Op::attention).empty());
}

TEST_F(Attention, TakesOtherRanks) {
  const auto attend = [&](const Shape& shape) {
    const Value x = input(shape);
    return matmul(softmax(matmul(x, swapped(x))), x);
  };
  run({attend({length, 4}), attend({batch, length, 4}), attend({batch, 2, 3, length, 4})});
  EXPECT_EQ(all(Op::attention).size(), 3);
}

TEST_F(Attention, TakesAnAxisOfHeadsThatMayBeEmpty) {
  q = k = v = input({batch, past, length, 4});
  run({mix(scores())});
  EXPECT_EQ(only(Op::attention).dim(1), 1);
  EXPECT_TRUE(optimized->requirements().empty());
}

TEST_F(Attention, TakesCastsAroundTheSoftmax) {
  const Value x = input({batch, 2, length, 4}, DType::f16);
  const Value p = softmax(cast(matmul(x, swapped(x)), DType::f32));
  run({matmul(cast(p, DType::f16), x)}, {}, 1e-2);
  EXPECT_EQ(ops(), "attention");
}

class HalfAttention : public Attention {
 protected:
  Value half(DType dtype = DType::f16) { return input({batch, 4, length, 8}, dtype); }
  static Value wide(Value x) { return cast(x, DType::f32); }
  Value weights_in_float32() { return softmax(matmul(wide(half()) * 0.5, swapped(wide(half())))); }
  Value under_float32_mask() {
    const Value scores = wide(matmul(half() * 0.5, swapped(half())));
    return matmul(softmax(scores + additive(triangle(), -INFINITY)), wide(half()));
  }
};

TEST_F(HalfAttention, NeedsNoCastsForFloat32Scores) {
  run({matmul(cast(weights_in_float32(), DType::f16), half())}, {}, 1e-2);
  EXPECT_EQ(ops(), "attention");
}

TEST_F(HalfAttention, NeedsNoneIfOnlyItsResultIsRounded) {
  const Value mixed = matmul(weights_in_float32(), wide(half()));
  run({cast(transpose(mixed, {0, 2, 1, 3}), DType::f16)}, {}, 1e-2);
  EXPECT_EQ(ops(), "attention transpose");
}

TEST_F(HalfAttention, IsNotWidenedByAFloat32MaskBeforeAProduct) {
  run({matmul(transpose(under_float32_mask(), {0, 2, 1, 3}), weights({8, 8}))}, {}, 1e-2);
  EXPECT_EQ(only(Op::attention).dtype(), DType::f16);
}

TEST_F(HalfAttention, IsWidenedByItForOtherReadersOrIfItIsMarked) {
  const Values results = {under_float32_mask(), under_float32_mask() - 1};
  graph.set_origin({std::make_shared<Source>(Source{.keeps_precision = true})});
  const Value marked = under_float32_mask();
  const Value rounded = cast(matmul(weights_in_float32(), wide(half())), DType::f16);
  graph.set_origin({});
  run({results[0], results[1], matmul(marked, weights({8, 8})), rounded}, {}, 1e-2);
  ASSERT_EQ(all(Op::attention).size(), 4);
  for (const Value result : all(Op::attention)) EXPECT_EQ(result.dtype(), DType::f32);
}

TEST_F(HalfAttention, StaysInFloat32IfNothingIsRounded) {
  run({matmul(weights_in_float32(), wide(half()))});
  EXPECT_EQ(only(Op::attention).dtype(), DType::f32);
}

TEST_F(HalfAttention, StaysInFloat32ForValuesOfAnotherType) {
  run({cast(matmul(weights_in_float32(), wide(half(DType::bf16))), DType::f16)}, {}, 1e-2);
  EXPECT_EQ(only(Op::attention).dtype(), DType::f32);
}

TEST_F(Attention, TurnsRepeatedHeadsIntoGroups) {
  const auto repeated = [&] {
    const Value x = reshape(input({batch, 2, length, 8}), {batch, 2, 1, length, 8});
    return reshape(expand(x, {batch, 2, 2, length, 8}), q.shape());
  };
  k = repeated();
  v = repeated();
  run({mix(matmul(q, swapped(k) * 0.5))});
  EXPECT_EQ(ops(), "attention");
  EXPECT_EQ(only(Op::attention).input(1).dim(1), 2);
}

TEST_F(Attention, HeadsRepeatedInTurnAreNoGroups) {
  const auto tiled = [&] {
    return reshape(expand(input({batch, 1, 2, length, 8}), {batch, 2, 2, length, 8}), q.shape());
  };
  k = tiled();
  v = tiled();
  run({mix(scores())});
  EXPECT_EQ(only(Op::attention).input(1).dim(1), 4);
}

TEST_F(Attention, LeavesWeightsThatAreAnOutput) {
  const Value p = softmax(scores());
  run({matmul(p, v), p});
  EXPECT_TRUE(all(Op::attention).empty());
}

TEST_F(Attention, KeepsAPaddingMaskSmallAndComputesItOnce) {
  const Value always = binary(Op::less_equal, scalar(graph, DType::i64, 0), row());
  const Value visible = expand(both(always, padding()), {batch, 1, length, length});
  v = guarded_mix(scores() + additive(visible, -HUGE_VAL));
  run({guarded_mix(matmul(k, swapped(q)) + additive(visible, -HUGE_VAL))});
  EXPECT_EQ(ops(), "select attention attention");
  EXPECT_EQ(only(Op::select).shape(), (Shape{batch, 1, 1, length}));
}

TEST_F(Attention, FindsACausalMaskOverACache) {
  k = concat({input({batch, 4, past, 8}), k}, 2);
  v = concat({input({batch, 4, past, 3}), v}, 2);
  run({mix(scores() + additive(triangle(past), kLowest))});
  EXPECT_EQ(ops(), "concat concat attention");
  EXPECT_TRUE(is_causal());
}

TEST_F(Attention, ATriangleThatIgnoresTheCacheIsNotCausal) {
  k = concat({input({batch, 4, past, 8}), k}, 2);
  v = concat({input({batch, 4, past, 3}), v}, 2);
  run({mix(scores() + additive(triangle(), kLowest))});
  EXPECT_FALSE(is_causal());
}

TEST_F(Attention, FindsACausalMaskInAStoredTriangle) {
  Tensor table(DType::f32, {1, 1, 8, 8});
  for (int i = 0; i < 64; ++i) table.set_real(i, i % 8 > i / 8 ? -HUGE_VAL : 0);
  const Shape used = {1, 1, length, length};
  run({mix(scores() + slice(constant(graph, table), {0, 0, 0, 0}, {1, 1, 1, 1}, used))});
  EXPECT_EQ(ops(), "attention");
  EXPECT_TRUE(is_causal());
}

// Sequences packed into one row are told apart by counting the jumps in their position ids.
TEST_F(Attention, FindsACausalMaskWithinOneUnbrokenSequence) {
  const Value ids = expand(iota(graph, {1, length}, 1), {batch, length});
  const Value longer = concat({slice_axis(ids, 1, 0, 1) - 1, ids}, 1);
  const Value step = slice_axis(longer, 1, 1, length) - slice_axis(longer, 1, 0, length);
  const Value jumps = unary(Op::bit_not, binary(Op::equal, step, scalar_like(step, 1)));
  const Value sequence =
      reshape(scan(Reduction::sum, cast(jumps, DType::i64), 1), {batch * length});
  const Value start = iota(graph, {batch, 1, 1, 1}, 0) * dims_tensor(graph, {length}, {});
  const Value together =
      binary(Op::equal, gather(sequence, start + row(), 0), gather(sequence, start + column(), 0));
  run({guarded_mix(scores() + additive(both(triangle(), together), kLowest))});
  EXPECT_EQ(ops(), "attention");
  EXPECT_TRUE(is_causal());
}

TEST_F(Attention, FindsACausalMaskInASequenceThatMayBeEmpty) {
  q = k = v = input({1, 1, past, 4});
  const Value ids = iota(graph, {1, 1, past, 1}, 2);
  const Value first = slice_axis(ids, 2, 0, min(past, 1));
  const Value shifted = slice_axis(concat({first - 1, ids}, 2), 2, 0, past);
  run({mix(scores() + additive(binary(Op::less_equal, swapped(ids), shifted + 1), kLowest))});
  EXPECT_EQ(ops(), "attention");
  EXPECT_TRUE(is_causal());
}

TEST_F(Attention, SplitsCausalityFromPaddingUnderAnInfiniteFill) {
  run({guarded_mix(scores() + additive(both(triangle(), padding()), -HUGE_VAL))});
  EXPECT_TRUE(is_causal());
  EXPECT_EQ(mask_shape(), (Shape{batch, 1, 1, length}));
}

// A row that left padding hides entirely gives the mean of all values, later ones included.
TEST_F(Attention, KeepsCausalityWithPaddingUnderAFiniteFill) {
  run({mix(scores() + additive(both(triangle(), padding()), kLowest))});
  EXPECT_FALSE(is_causal());
}

TEST_F(Attention, KeepsAFiniteCausalMaskThatIsAddedToAnother) {
  const Value hidden = select(triangle(), scores(), scalar_like(q, -1e35));
  run({mix(hidden + additive(padding(), -1e35))});
  EXPECT_FALSE(is_causal());
}

TEST_F(Attention, AReplacedScoreLeavesNoTraceInAHiddenRow) {
  run({mix(select(padding(), scalar_like(q, -1e9), scores() * 100))}, {}, 1e-4);
  EXPECT_EQ(ops(), "select attention");
}

TEST_F(Attention, AMildPenaltyIsNoMask) {
  run({mix(scores() + additive(triangle(), -3))});
  EXPECT_FALSE(is_causal());
}

}  // namespace
}  // namespace tk
