#include "network/onnx/quantization.h"

#include "ir/derivation.h"
#include "network/onnx/convolutions.h"
#include "network/onnx/matrices.h"
#include "network/onnx/numerics.h"
#include "network/operators.h"

namespace tk {

Value quantize(Value x, Value scale, Value zero_point, DType dtype, bool saturate) {
  Value y = widened(x / scale);
  if (!is_float(dtype)) y = unary(Op::round, y);
  if (zero_point) y = y + cast(zero_point, y.dtype());
  return cast(y, dtype, saturate);
}

Value dequantize(Value x, Value scale, Value zero_point) {
  Value y = cast(x, DType::f32);
  if (zero_point) y = y - cast(zero_point, DType::f32);
  return y * cast(scale, DType::f32);
}

Value centered(Value x, Value zero_point) {
  x = cast(x, DType::i32);
  return zero_point ? x - cast(zero_point, DType::i32) : x;
}

Value per_channel(Value parameter, int64_t axis, int rank) {
  if (!parameter) return {};
  if (product(parameter.shape()) == 1) return reshape(parameter, {});
  return parameter.rank() == 1 ? placed(parameter, axis, rank) : parameter;
}

Value per_block(Value parameter, int64_t axis, int64_t size, const Dim& length) {
  return parameter ? slice_axis(repeat_each(parameter, axis, size), axis, 0, length) : Value();
}

Value unpack_bytes(Value bytes, int64_t bits) {
  if (bits == 8) return bytes;
  expect(bits == 2 || bits == 4, "weights of {} bits are not supported", bits);
  expect(bytes.dtype() == DType::u8, "packed weights must be uint8, not {}", bytes.dtype());
  const int64_t per_byte = 8 / bits;
  const Shape shape = with_size(bytes.shape(), -1, bytes.dim(-1) * per_byte);
  // A table that is tied to a product's weights is a reshape of those.
  Value stored = bytes;
  while (stored.is(Op::reshape)) stored = stored.input(0);
  if (const Tensor* weights = stored.constant(); weights != nullptr && constant_shape(shape)) {
    const DType dtype = bits == 4 ? DType::u4 : DType::u2;
    return constant(bytes.graph(), reinterpreted(*weights, dtype, constant_shape(shape).value()));
  }
  const Value shifts = cast(arange(bytes.graph(), per_byte) * Dim(bits), DType::u8);
  const Value shifted = binary(Op::shift_right, unsqueeze(bytes, -1), shifts);
  return reshape(shifted & scalar_like(shifted, (1 << bits) - 1), shape);
}

Value integer_product(Value a, Value a_zero_point, Value b, Value b_zero_point) {
  const Value left = centered(a, per_channel(a_zero_point, 0, 2));
  return matrix_product(left, centered(b, per_channel(b_zero_point, 0, 1)));
}

Values quantize_dynamically(Value x) {
  const Value zero = scalar_like(x, 0);
  const Ints axes = axes_between(0, x.rank());
  const Value low = minimum(reshape(reduce(Reduction::min, x, axes), {}), zero);
  const Value high = maximum(reshape(reduce(Reduction::max, x, axes), {}), zero);
  const Value scale = select(low < high, (high - low) / 255, 1);
  const Value zero_point = quantize(-low, scale, {}, DType::u8);
  return {quantize(x, scale, zero_point, DType::u8), scale, zero_point};
}

namespace {

/// The scale or the zero point of QuantizeLinear or DequantizeLinear, so that it broadcasts.
Value linear_parameter(const Call& c, Value parameter) {
  const int64_t axis = c.integer("axis", 1);
  if (c.integer("block_size", 0) == 0) return per_channel(parameter, axis, c[0].rank());
  const int64_t size = c.count("block_size");
  if (parameter) {
    const Dim blocks = ceil_div(c[0].dim(axis), size);
    c.graph().require(equal(parameter.dim(axis), blocks),
                      "the axis has {} blocks, but there are scales or zero points for {}",
                      {blocks, parameter.dim(axis)});
  }
  return per_block(parameter, axis, size, c[0].dim(axis));
}

DType arithmetic_type(Value scale) {
  return is_float(scale.dtype()) && !is_storage_only(scale.dtype()) ? scale.dtype() : DType::f32;
}

/// Takes sums of products of steps to the output's quantized type.
Value requantize(const Call& c, Value sums, Value a_scale, Value b_scale) {
  const Value factor = widened(a_scale) * widened(b_scale) / widened(c.scalar(6));
  const Value rounded = unary(Op::round, cast(sums, DType::f32) * factor);
  return cast(rounded + cast(c.scalar(7), DType::f32), c[7].dtype());
}

Value lower_qlinear_matmul(const Call& c) {
  const Value a_scale = per_channel(c[1], 0, 2);
  const Value b_scale = per_channel(c[4], 0, 1);
  if (is_integer(c[0].dtype()) && is_integer(c[3].dtype()) && is_integer(c[7].dtype())) {
    return requantize(c, integer_product(c[0], c[2], c[3], c[5]), a_scale, b_scale);
  }
  const Value a = dequantize(c[0], a_scale, per_channel(c[2], 0, 2));
  const Value y = matrix_product(a, dequantize(c[3], b_scale, per_channel(c[5], 0, 1)));
  return quantize(y, widened(c.scalar(6)), c.scalar(7), c[7].dtype());
}

Value lower_conv_integer(const Call& c) {
  const Value x = centered(c[0], per_channel(c.optional(2), 1, c[0].rank()));
  return convolve(c, x, centered(c[1], per_channel(c.optional(3), 0, c[1].rank())));
}

/// The sums are taken in float32, for which devices have fast kernels. It holds them exactly up to
/// 2^24, and the requantization rounds them to float32 in any case.
Value lower_qlinear_conv(const Call& c) {
  keep_precision(c.graph());
  const auto steps = [&](size_t input, int64_t axis) {
    const Value zero_point = per_channel(c[input + 2], axis, c[input].rank());
    return cast(c[input], DType::f32) - cast(zero_point, DType::f32);
  };
  const Value x = steps(0, 1);
  const Value bias = c.has(8) ? cast(c[8], DType::f32) : Value();
  const Value sums = add_channel_bias(convolve(c, x, steps(3, 0)), bias);
  return requantize(c, sums, c.scalar(1), per_channel(c[4], 1, sums.rank()));
}

}  // namespace

Value lower_quantize_linear(const Call& c) {
  const DType precision = c.dtype("precision", c[0].dtype() == c[1].dtype()  //
                                                   ? arithmetic_type(c[1])
                                                   : DType::f32);
  const DType dtype = c.has(2) ? c[2].dtype() : c.dtype("output_dtype", DType::u8);
  const Value scale = cast(linear_parameter(c, c[1]), precision);
  const Value zero_point = linear_parameter(c, c.optional(2));
  const Value y =
      quantize(cast(c[0], precision), scale, zero_point, dtype, c.flag("saturate", true));
  return reshape(y, c[0].shape());
}

Value lower_dequantize_linear(const Call& c) {
  const Value scale = linear_parameter(c, c[1]);
  const Value y =
      reshape(dequantize(c[0], scale, linear_parameter(c, c.optional(2))), c[0].shape());
  return cast(y, c.dtype("output_dtype", arithmetic_type(scale)));
}

OperatorGroup quantization_operators() {
  std::vector<Operator> rows = {
      {"ConvInteger", lower_conv_integer},
      {"DequantizeLinear", lower_dequantize_linear},
      {"DynamicQuantizeLinear", [](const Call& c) { return quantize_dynamically(c[0]); }},
      {"MatMulInteger",
       [](const Call& c) { return integer_product(c[0], c.optional(2), c[1], c.optional(3)); }},
      {"QLinearConv", lower_qlinear_conv},
      {"QLinearMatMul", lower_qlinear_matmul},
      {"QuantizeLinear", lower_quantize_linear},
  };
  return {"Quantization", "", std::move(rows)};
}

}  // namespace tk
