#include "plan/block_quantized.h"

#include <gtest/gtest.h>

#include "ir/ops.h"

namespace tk {
namespace {

class Blocks : public testing::Test {
 protected:
  Value table(DType dtype, const Ints& shape) { return constant(graph, Tensor(dtype, shape)); }

  /// [columns, depth] from a new constant of [columns, blocks].
  Value repeated(DType dtype, int64_t columns, int64_t depth, int64_t block) {
    const int64_t blocks = (depth + block - 1) / block;
    const Value spread = expand(table(dtype, {columns, blocks, 1}), {columns, blocks, block});
    return real(slice_axis(reshape(spread, {columns, blocks * block}), 1, 0, depth));
  }
  Value codes(const Ints& shape, DType dtype = DType::u4) { return real(table(dtype, shape)); }
  static Value real(Value x) { return cast(x, DType::f32); }
  static Value flipped(Value x) { return transpose(x, {1, 0}); }

  Graph graph;
};

TEST_F(Blocks, EachPartIsFoundThroughViewsAndCasts) {
  const Value rows =
      (codes({24, 128}) - repeated(DType::u4, 24, 128, 32)) * repeated(DType::f16, 24, 128, 32);
  const BlockQuantized found =
      as_block_quantized(real(with_rank(flipped(cast(rows, DType::f16)), 3))).value();
  EXPECT_EQ((Ints{found.depth, found.columns, found.block}), (Ints{128, 24, 32}));
  EXPECT_EQ(found.codes.position(70, 5), 5 * 128 + 70);
  EXPECT_EQ(found.scales.constant().dtype(), DType::f16);
  EXPECT_EQ(found.scales.index(70, 5), (Index{5, 2, 0}));
  EXPECT_EQ(found.zeros.value().constant().dtype(), DType::u4);
  EXPECT_EQ(found.zeros.value().position(127, 23), 23 * 4 + 3);
}

TEST_F(Blocks, TheBlockIsTheLargestPowerOfTwoThatFits) {
  const auto block_of = [&](int64_t depth, int64_t block) {
    const auto found =
        as_block_quantized(flipped(codes({8, depth}) * repeated(DType::f32, 8, depth, block)));
    return found ? found->block : 0;
  };
  EXPECT_EQ(block_of(64, 16), 16);
  EXPECT_EQ(block_of(512, 128), 128);
  EXPECT_EQ(block_of(100, 32), 32);
  EXPECT_EQ(block_of(1024, 512), 256);
  EXPECT_EQ(block_of(192, 96), 32);
  EXPECT_EQ(block_of(64, 8), 0);
}

TEST_F(Blocks, CodesMayLieEitherWayAndOnEitherSide) {
  const Value scales = flipped(repeated(DType::f32, 8, 64, 32));
  const BlockQuantized found = as_block_quantized(scales * (codes({64, 8}, DType::i8) - 3)).value();
  EXPECT_EQ(found.codes.position(40, 5), 40 * 8 + 5);
  EXPECT_EQ(found.zeros.value().position(40, 5), 0);
}

TEST_F(Blocks, EachBlockMayBeARowOfItsOwn) {
  const Value blocks = codes({32, 64}, DType::i4) * table(DType::f32, {32, 1});
  const BlockQuantized found = as_block_quantized(flipped(reshape(blocks, {8, 256}))).value();
  EXPECT_EQ(found.block, 64);
  EXPECT_EQ(found.scales.position(130, 3), 3 * 4 + 2);
  EXPECT_FALSE(found.zeros);
}

TEST_F(Blocks, OtherExpressionsAreNotTakenForThem) {
  const Value scales = repeated(DType::f32, 64, 64, 32);
  const Value given = real(graph.add_input("x", {DType::u8, {64, 64}}));
  const Value wrapped = real(cast(table(DType::u8, {64, 64}), DType::i8));
  EXPECT_TRUE(as_block_quantized(flipped(codes({64, 64}) * scales)));
  EXPECT_FALSE(as_block_quantized(codes({64, 64}) * scales));  // In blocks along the columns.
  for (const Value centered : {given, wrapped, codes({64, 64}) - given, codes({64, 64}) + 8,
                               codes({64, 64}, DType::u2), codes({64, 64}, DType::f8e4m3fn)}) {
    EXPECT_FALSE(as_block_quantized(flipped(centered * scales)));
  }
  EXPECT_FALSE(as_block_quantized(codes({2, 64, 64}) * flipped(scales)));
}

}  // namespace
}  // namespace tk
