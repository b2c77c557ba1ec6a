#include "cpu/against_eval.h"

namespace tk {
namespace {

class PackedMatmul : public AgainstEval {
 protected:
  struct Form {
    DType codes = DType::u4;
    DType scales = DType::f32;
    std::optional<DType> zeros;
    int64_t block = 32;
  };

  Value integers(const Ints& shape, DType dtype) {
    Tensor tensor(dtype, shape);
    const int64_t count = 1 << std::min(bit_width(dtype), 8);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      tensor.set_integer(i, below(count) - (is_unsigned(dtype) ? 0 : count / 2));
    }
    return constant(*graph, tensor);
  }

  /// [depth, columns], with the last block padded as MatMulNBits has it.
  Value packed(int64_t depth, int64_t columns, const Form& form) {
    const int64_t blocks = (depth + form.block - 1) / form.block;
    const auto real = [&](Value x) {
      const Value spread = expand(x, {columns, blocks, form.block});
      return cast(slice_axis(reshape(spread, {columns, blocks * form.block}), 1, 0, depth),
                  DType::f32);
    };
    Value rows = real(integers({columns, blocks, form.block}, form.codes));
    if (form.zeros) rows = rows - real(integers({columns, blocks, 1}, *form.zeros));
    return transpose(rows * real(weight({columns, blocks, 1}, form.scales)), {1, 0});
  }
};

TEST_F(PackedMatmul, EveryFormAndSizeIsExact) {
  for (int trial = 0; trial < 60; ++trial) {
    start_over();
    Form form = {std::array{DType::u4, DType::i4, DType::u8, DType::i8}[trial % 4],
                 std::array{DType::f32, DType::f16, DType::bf16}[below(3)]};
    form.block = std::array{16, 32, 32, 64, 96, 128, 512}[below(7)];
    if (below(3) != 0) form.zeros = below(4) == 0 ? DType::f16 : form.codes;
    const int64_t rows = std::array{1, 3, 9, 13, 33, 69, 80}[below(7)];
    const int64_t depth = 2 + below(rows < 13 ? 700 : 200);
    const Value x = input({size(rows), depth});
    output(matmul(x, packed(depth, 1 + below(80), form)));
    ASSERT_TRUE(agrees());
    ASSERT_EQ(program->layers().at(0).tactic, rows < 13 ? "decode in registers" : "decode panels");
  }
}

TEST_F(PackedMatmul, OneZeroPointAndAScaleForEachColumn) {
  const Value codes = cast(integers({37, 96}, DType::u4), DType::f32);
  const Value weights = transpose((codes - 8) * weight({37, 1}), {1, 0});
  output(matmul(input({2, 3, 96}), weights) + weight({37}));
  output(matmul(transpose(input({96, 20}), {1, 0}), weights));
  EXPECT_TRUE(agrees());
}

TEST_F(PackedMatmul, RowsThatBytesHoldAreMultipliedExactlyInBytes) {
  for (int trial = 0; trial < 12; ++trial) {
    start_over();
    const int64_t depth = 2 + below(300);
    Tensor rows(DType::f32, {std::array{1, 5, 70}[trial % 3], depth});
    for (int64_t i = 0; i < rows.size(); ++i) {
      const int64_t steps = i % depth % 8 == 0 ? 127 : below(255) - 127;
      rows.set_real(i, static_cast<double>(steps) / (i % depth / 8 % 2 == 0 ? 64 : 128));
    }
    Form form = {.block = 16 << below(3)};
    if (trial % 2 == 0) form.zeros = DType::u4;
    const Values operands = {input(rows), packed(depth, 1 + below(80), form)};
    output(graph->add(Op::matmul, operands, {{"in_bytes", int64_t{1}}}).result());
    ASSERT_TRUE(agrees());
  }
}

TEST_F(PackedMatmul, ANanSpoilsItsOwnRowInBytesToo) {
  Tensor rows(DType::f32, {2, 64}, Bytes::zeros(512));
  rows.set_real(70, NAN);
  const Values operands = {input(rows), packed(64, 8, {})};
  output(graph->add(Op::matmul, operands, {{"in_bytes", int64_t{1}}}).result());
  EXPECT_TRUE(agrees());
}

TEST_F(PackedMatmul, HalfRowsLeaveTheWeightsAsSmallAsTheyAre) {
  const Value weights = packed(256, 64, {.scales = DType::f16, .zeros = DType::u4});
  output(matmul(input({1, 256}, DType::f16), cast(weights, DType::f16)));
  EXPECT_TRUE(agrees(1e-3));
  EXPECT_EQ(device->weight_size(), 64 * (256 / 2 + 8 * 2 + 8 / 2));
}

}  // namespace
}  // namespace tk
