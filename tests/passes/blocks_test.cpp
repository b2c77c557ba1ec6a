// Weights in blocks: those that a model has, and those that a build makes.

#include <algorithm>
#include <cmath>
#include <random>

#include "passes/fit_blocks.h"
#include "passes/pass_fixture.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk {
namespace {

class Blocks : public PassTest {
 protected:
  Value codes(const Ints& shape, DType dtype) {
    Tensor tensor(dtype, shape);
    const int64_t count = 1 << bit_width(dtype);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      tensor.set_integer(i, (i * i / 7 + i) % count - (is_unsigned(dtype) ? 0 : count / 2));
    }
    return constant(graph, tensor);
  }

  /// As DequantizeLinear is lowered, with blocks of 32 along `axis`.
  Value dequantized(const Ints& shape, int axis, DType code_type, DType scale_type) {
    Ints small = shape;
    small[axis] /= 32;
    small.insert(small.begin() + axis + 1, 1);
    Shape spread = to_shape(small);
    spread[axis + 1] = 32;
    const auto real = [&](Value x) {
      return cast(reshape(expand(x, spread), to_shape(shape)), DType::f32);
    };
    Tensor scales(scale_type, small);
    for (int64_t i = 0; i < scales.size(); ++i) scales.set_real(i, 1.0 / (256 << i % 3));
    const Value centered =
        cast(codes(shape, code_type), DType::f32) - real(codes(small, code_type));
    return cast(centered * real(constant(graph, scales)), scale_type);
  }

  /// Its types, sorted, but for scalars.
  std::string constants() const {
    std::vector<std::string> types;
    for (const Value x : all(Op::constant)) {
      if (x.constant()->size() > 1) types.push_back(to_string(x.type()));
    }
    std::ranges::sort(types);
    return join(types, " ");
  }

  Value tokens(int64_t vocabulary) {
    const Value ids = input({batch, length}, DType::i64);
    return binary(Op::rem, unary(Op::abs, ids), scalar_like(ids, static_cast<double>(vocabulary)));
  }

  OptimizeOptions int4(DType precision = DType::f32) {
    const auto note = [this](Severity severity, const std::string& text) {
      if (severity != Severity::verbose) said += text;
    };
    return {.precision = precision, .log = Log(note), .int4 = true};
  }

  std::string said;
};

class EachPrecision : public Blocks, public testing::WithParamInterface<DType> {};
INSTANTIATE_TEST_SUITE_P(Blocks, EachPrecision, testing::Values(DType::f32, DType::f16));

TEST_P(EachPrecision, AProductKeepsItsPartsSmallWithTheCodesAlongItsDepth) {
  const Value x = input({batch, 64});
  const Value down = cast(dequantized({64, 48}, 0, DType::i4, DType::f16), DType::f32);
  const Value across = dequantized({40, 64}, 1, DType::u8, DType::f16);
  run({matmul(x, down), matmul(cast(x, DType::f16), transpose(across, {1, 0}))},
      {.precision = GetParam()}, 1e-2);
  EXPECT_EQ(constants(),
            "float16[40, 2, 1] float16[48, 2, 1] int4[48, 2, 1] int4[48, 64] uint8[40, 2, 1] "
            "uint8[40, 64]");
}

TEST_P(EachPrecision, ATiedTableIsStoredOnceAndDecodedByRow) {
  const Value table = cast(dequantized({40, 64}, 1, DType::u4, DType::f16), DType::f32);
  run({matmul(gather(table, tokens(40), 0), transpose(table, {1, 0}))}, {.precision = GetParam()},
      1e-2);
  EXPECT_EQ(constants(), "float16[40, 2, 1] uint4[40, 2, 1] uint4[40, 64]");
  for (const Value rows : all(Op::gather)) EXPECT_TRUE(rows.input(0).is(Op::constant));
}

TEST_P(EachPrecision, Int4QuantizesATiedPairOnce) {
  const Value table = weights({256, 64});
  const Value copy =
      constant(graph, evaluate(transpose(table, {1, 0}).node(), std::array{*table.constant()}));
  run({matmul(normalize(gather(table, tokens(256), 0), 1e-5), copy)}, int4(GetParam()), 0.2);
  EXPECT_EQ(constants(), str("{}[256, 2, 1] uint4[256, 2, 1] uint4[256, 64]", GetParam()));
  EXPECT_EQ(only(Op::matmul).dtype(), GetParam());
  EXPECT_TRUE(as_blocks(only(Op::matmul).input(1)));
  EXPECT_TRUE(said.starts_with("Quantized 1 matrix to 4 bits")) << said;
}

TEST_F(Blocks, Int4LeavesWhatItWouldHarm) {
  const Value x = input({batch, 128});
  const Value ids = tokens(4096);
  const Value narrow = matmul(x, weights({128, 31}));
  const Value uneven = matmul(slice_axis(x, 1, 0, 100), weights({100, 256}));
  const Value experts = sort(softmax(matmul(x * 2, weights({128, 128}))), true, 2);
  const Value angles = unary(Op::sin, matmul(x * 3, weights({128, 128})));
  const Value rotary = gather(weights({4096, 64}), ids, 0) * input({batch, length, 64});
  const Value positions = gather(weights({512, 64}), tokens(512), 0);
  run({narrow, uneven, experts, angles, normalize(rotary + positions, 1e-5)}, int4());
  EXPECT_TRUE(said.starts_with("int4 changes nothing")) << said;
}

TEST_F(Blocks, Int4LeavesWeightsWhoseScalesHalfCannotHold) {
  run({matmul(input({batch, 128}), weights({128, 128}, 1e-8))}, int4(DType::f16));
  EXPECT_EQ(constants(), "float32[128, 128]");
}

/// The squared error of the textbook grid, from the block's least to its greatest value.
double error_of_rounding(const Tensor& matrix) {
  double total = 0;
  for (int64_t first = 0; first < matrix.size(); first += kInt4Block) {
    const std::span block(matrix.data<float>() + first, kInt4Block);
    const double low = std::min(0.0F, std::ranges::min(block));
    const double scale = (std::max(0.0F, std::ranges::max(block)) - low) / 15;
    const double zero = std::round(-low / scale);
    for (const float x : block) {
      total +=
          std::pow(x - (std::clamp(std::round(x / scale) + zero, 0.0, 15.0) - zero) * scale, 2);
    }
  }
  return total;
}

double error_of(const FittedBlocks& fitted, const Tensor& matrix) {
  double total = 0;
  for (int64_t i = 0; i < matrix.size(); ++i) {
    const double steps = fitted.codes.real(i) - fitted.zeros.real(i / kInt4Block);
    total += std::pow(matrix.real(i) - steps * fitted.scales.real(i / kInt4Block), 2);
  }
  return total;
}

TEST(FitBlocks, BeatsRoundingAndKnowsItsError) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal(0, 0.02);
  Tensor matrix(DType::f32, {33, 96});
  for (int64_t i = 0; i < matrix.size(); ++i) matrix.set_real(i, normal(random));
  const FittedBlocks fitted = fit_blocks(matrix, DType::f16);
  const double error = error_of(fitted, matrix);
  EXPECT_NEAR(fitted.squared_error, error, 1e-4 * error);
  EXPECT_LT(error, 0.95 * error_of_rounding(matrix));
}

TEST(FitBlocks, HoldsZerosConstantsAndWhatIsOnAGridAlready) {
  Tensor matrix(DType::f32, {4, kInt4Block});
  for (int64_t i = 0; i < kInt4Block; ++i) {
    matrix.set_real(i, 0);
    matrix.set_real(kInt4Block + i, -3);
    matrix.set_real(2 * kInt4Block + i, static_cast<double>(i % 16) / 8);
    matrix.set_real(3 * kInt4Block + i, static_cast<double>(i % 16 - 5) / 8);
  }
  EXPECT_LT(error_of(fit_blocks(matrix, DType::f32), matrix), 1e-10);
  matrix.set_real(5, INFINITY);
  EXPECT_FALSE(std::isfinite(fit_blocks(matrix, DType::f32).squared_error));
}

}  // namespace
}  // namespace tk
