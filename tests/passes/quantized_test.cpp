#include "passes/quantized.h"

#include "passes/pass_fixture.h"
#include "passes/patterns.h"

namespace tk {
namespace {

/// Scales are powers of two, so that moving them changes no bit and results can be compared
/// exactly.
class Quantized : public PassTest {
 protected:
  /// These two are spelled as the ONNX operators are lowered.
  static Value quantize(Value x, double scale, DType type = DType::i8, double zero_point = 0) {
    const Value y = cast(x / scale, DType::f32);
    return cast((is_float(type) ? y : unary(Op::round, y)) + zero_point, type);
  }
  static Value dequantize(Value codes, double scale, double zero_point = 0) {
    return (cast(codes, DType::f32) - zero_point) * scale;
  }
  static Value snapped(Value x, double scale, DType type = DType::i8) {
    return dequantize(quantize(x, scale, type), scale);
  }

  Value codes(const Ints& shape, DType type = DType::i8) {
    return quantize(weights(shape, 1), 1.0 / 64, type);
  }
  Value scales(const Ints& shape) {
    Tensor tensor(DType::f32, shape);
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_real(i, 1.0 / (256 << i % 3));
    return constant(graph, tensor);
  }
  Value bias(const Ints& shape) { return snapped(weights(shape), 1.0 / 64); }

  Value convolve(Value x, int64_t channels = 16, int64_t groups = 1) {
    const Value w = cast(codes({channels, x.dim(1).value() / groups, 3, 3}), DType::f32);
    const Value zeros = cast(quantize(scales({channels, 1, 1, 1}), 1), DType::f32);
    return conv(x, (w - zeros) * scales({channels, 1, 1, 1}), padded, groups) +
           bias({channels, 1, 1});
  }
  Value project(Value x, int64_t columns, double scale, DType type = DType::f8e4m3fn) {
    const Value w = dequantize(codes({x.dim(-1).value(), columns}, type), scale);
    return matmul(x, cast(w, x.dtype())) + cast(bias({columns}), x.dtype());
  }
  static Value relu(Value x) { return binary(Op::max, x, scalar_like(x, 0)); }

  /// The primitives from the nearest contraction to `x`, along first inputs.
  static std::string epilogue(Value x) {
    if (x.is(Op::conv) || x.is(Op::matmul)) return is_quantized_contraction(x) ? "sums" : "real";
    return str("{} {}", epilogue(x.input(0)), x.op());
  }

  const Window padded{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const OptimizeOptions half = {.precision = DType::f16};
};

TEST_F(Quantized, AResidualBlockIsTwoConvolutionsWithShortEpilogues) {
  const Value x = snapped(input({batch, 16, 4, 4}), 1.0 / 32);
  const Value branch = convolve(x) * scales({16, 1, 1}) * 256 + bias({16, 1, 1});
  const Value sum = branch + snapped(convolve(x), 1.0 / 8);
  const Value y = run({quantize(relu(sum), 1.0 / 16)}, half);
  EXPECT_EQ(epilogue(y), "sums mul add add max round cast");
  const Value residual = y.input(0).input(0).input(0).input(1);
  EXPECT_EQ(epilogue(residual), "sums mul add round cast cast mul");
  EXPECT_EQ(all(Op::conv)[1], y.input(0).input(0).input(0).input(0).input(0).input(0));
  for (const Value sums : all(Op::conv)) EXPECT_TRUE(sums.input(1).input(0).is(Op::constant));
}

TEST_F(Quantized, TheDivisionStaysUnlessThePrecisionIsLowered) {
  const Value x = dequantize(input({batch, 16, 4, 4}, DType::u8), 1.0 / 32);
  EXPECT_EQ(epilogue(run({quantize(relu(convolve(x)), 0.3)})), "sums mul add max div round cast");
}

TEST_F(Quantized, TransposedWeightsAreFoldedAsCodes) {
  const Value x = transpose(snapped(input({16, batch, length}), 1.0 / 32), {1, 2, 0});
  const Value w = cast(codes({24, 16}), DType::f32) * scales({24, 1});
  EXPECT_EQ(epilogue(run({matmul(x, transpose(w, {1, 0}))}, {}, 0)), "sums mul");
  EXPECT_TRUE(only(Op::matmul).input(1).input(0).is(Op::constant));
  EXPECT_EQ(only(Op::transpose).dtype(), DType::i8);
}

TEST_F(Quantized, WhatTensorCoresCannotTakeHasItsWeightsFolded) {
  const Value image = input({batch, 16, 4, 4});
  const Value x = snapped(image, 1.0 / 32);
  const Value rows = reshape(x, {batch * 16, 16});
  run({convolve(slice_axis(x, 1, 0, 3)), convolve(x, 16, 16),
       convolve(dequantize(quantize(image, 1.0 / 32, DType::u8, 100), 1.0 / 32, 100)),
       matmul(rows, cast(codes({16, 8}), DType::f32) * scales({16, 1})),
       matmul(rows, dequantize(codes({16, 8}), 1.0 / 64, 3)), project(rows, 8, 1.0 / 64)},
      {}, 0);
  for (const Op op : {Op::conv, Op::matmul}) {
    for (const Value y : all(op)) EXPECT_TRUE(y.input(1).is(Op::constant));
  }
}

TEST_F(Quantized, ProjectionsOfOneInputMergeAndAreRoundedToHalfOnce) {
  const Value x = input({batch, length, 16});
  const auto heads = [&](double scale) {
    const Value y = project(snapped(x, 1.0 / 64, DType::f8e4m3fn), 16, scale);
    return transpose(reshape(y, {batch, length, 2, 8}), {0, 2, 1, 3});
  };
  run({attention(heads(1.0 / 256), heads(1.0 / 512), heads(1.0 / 128), {.scale = 0.5})}, half,
      5e-3);
  EXPECT_EQ(only(Op::matmul).input(1).input(0).dtype(), DType::f8e4m3fn);
  for (const Value part : all(Op::slice)) {
    EXPECT_EQ(epilogue(part), "sums mul add cast slice");
    EXPECT_EQ(part.dtype(), DType::f16);
  }
}

TEST_F(Quantized, MergedProjectionsAreQuantizedBeforeTheyAreSliced) {
  const Value x = snapped(input({batch, 16}), 1.0 / 32);
  const Value y = run({quantize(project(x, 8, 1.0 / 64, DType::i8), 1.0 / 8),
                       quantize(project(x, 16, 1.0 / 128, DType::i8), 1.0 / 16)},
                      half);
  EXPECT_EQ(epilogue(y), "sums mul add round cast slice");
}

TEST_F(Quantized, AValueThatIsAlsoAResidualStaysInHalf) {
  const Value x = normalize(linear(input({batch, 16}), 16), 1e-5) * weights({16});
  const Value inner =
      unary(Op::gelu, project(snapped(x, 1.0 / 64, DType::i8), 32, 1.0 / 256, DType::i8));
  const Value y = project(snapped(inner, 1.0 / 64), 16, 1.0 / 256, DType::i8);
  // Rounding to half moves a few values to the next code.
  run({normalize(y + x, 1e-5)}, half, 5e-2);
  for (const Value norm : all(Op::normalize)) EXPECT_EQ(norm.dtype(), DType::f16);
  EXPECT_EQ(epilogue(all(Op::matmul)[2].input(0)), "sums mul add gelu mul round cast cast");
  EXPECT_EQ(epilogue(all(Op::normalize)[1]), "sums mul add cast add normalize");
}

TEST_F(Quantized, AHalfPrecisionModelIsNotRoundedBeforeItIsQuantized) {
  const Value x = cast(dequantize(input({batch, 16}, DType::i8), 1.0 / 64), DType::f16);
  const Value y = quantize(relu(project(x, 8, 1.0 / 64, DType::i8)), 1.0 / 4, DType::f8e5m2);
  EXPECT_EQ(epilogue(run({y}, half, 0.25)), "sums mul add max cast");
}

TEST_F(Quantized, SumsPastTheRangeOfHalfSurvive) {
  const Value x = dequantize(quantize(input({batch, 64}) * 0.01 + 4, 1.0 / 32), 1.0 / 32);
  const Value w = dequantize(quantize(weights({64, 8}) + 2, 1.0 / 64), 1.0 / 64);
  run({normalize(matmul(x, w), 1e-5, false)}, half, 2e-3);
  EXPECT_TRUE(is_quantized_contraction(only(Op::matmul)));
}

TEST_F(Quantized, IntegerSumsBecomeFloatsOnlyWhereTheyAreConverted) {
  const Value x = cast(input({batch, 16}, DType::u8), DType::i32);
  const auto sums = [&] { return matmul(x, cast(codes({16, 4}), DType::i32)); };
  const Value biased = sums() + cast(codes({4}), DType::i32);
  EXPECT_EQ(epilogue(run({cast(biased, DType::f32) * scales({4}), sums()}, {}, 0)), "sums mul add");
  EXPECT_EQ(optimized->outputs()[1].value.op(), Op::matmul);
}

TEST_F(Quantized, PoolsViewsAndConcatenationsMoveCodes) {
  const Value a = pool(Reduction::max, input({batch, 2, 4, 4}), {3, 3}, padded);
  const Value b = dequantize(input({batch, 3, 4, 4}, DType::i8), 0.3, 5);
  run({quantize(transpose(concat({a, b}, 1), {0, 2, 3, 1}), 0.3, DType::i8, 5)});
  EXPECT_EQ(ops(), "div round add cast pool concat transpose");
}

TEST_F(Quantized, ANegativeScaleOrAnotherReaderKeepsThePoolFirst) {
  const Value x = input({batch, 2, 4, 4});
  const Value shared = pool(Reduction::max, x, {2, 2}, padded);
  run({quantize(pool(Reduction::max, x, {3, 3}, padded), -0.1), quantize(shared, 0.1), shared});
  for (const Value y : all(Op::pool)) EXPECT_EQ(y.dtype(), DType::f32);
}

TEST_F(Quantized, OnlyClampsThatSaturationCoversAreDropped) {
  const auto clamped = [&] {
    const Value x = input({batch, 64}) * input({batch, 64}) * input({batch, 64});
    return binary(Op::min, relu(x), scalar_like(x, 2));
  };
  run({quantize(clamped(), 2.0 / 255, DType::u8), quantize(clamped(), 2.0 / 255, DType::i8, -128),
       quantize(clamped(), 2.0 / 127), quantize(clamped(), 2.0 / 200, DType::u8, 1)});
  EXPECT_EQ(all(Op::max).size(), 2);
  EXPECT_EQ(all(Op::min).size(), 1);
}

TEST_F(Quantized, WeightsAloneStayPackedAndAreUnpackedInHalf) {
  const Value packed = quantize(weights({512, 256}, 1), 1.0 / 8, DType::u4, 8);
  const Value blocks = reshape(expand(scales({512, 8, 1}), {512, 8, 32}), {512, 256});
  const Value w = (cast(packed, DType::f32) - 8) * blocks;
  run({matmul(input({batch, 256}), transpose(w, {1, 0}))}, half, 5e-3);
  const Value unpacked = under_views(only(Op::matmul).input(1));
  EXPECT_EQ(unpacked.dtype(), DType::f16);
  EXPECT_EQ(under_views(unpacked.input(1)).shape(), (Shape{512, 8, 1}));
  EXPECT_EQ(only(Op::sub).input(0).input(0).type(), (Type{DType::u4, {512, 256}}));
}

TEST_F(Quantized, ATiedEmbeddingIsNotUnpackedOnEachRun) {
  const Value table = cast(codes({64, 32}), DType::f32) * scales({64, 1});
  run({matmul(gather(table, input({batch}, DType::i64), 0), transpose(table, {1, 0}))});
  EXPECT_EQ(ops(), "gather matmul");
}

TEST_F(Quantized, ScalesTooSmallForHalfAreAppliedInFloat32) {
  const Value w = dequantize(codes({16, 8}), 1e-6);
  run({normalize(matmul(input({batch, 16}) * 64, w), 1e-12)}, half, 5e-3);
  EXPECT_EQ(only(Op::matmul).input(1).input(0).dtype(), DType::f32);
}

}  // namespace
}  // namespace tk
