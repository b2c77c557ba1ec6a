// A decoder takes int32 bytes [blocks, size], and gives float32 values [blocks, elements].

#include "network/onnx/gguf.h"

#include <algorithm>
#include <array>

namespace tk {
namespace {

Value field(Value block, int64_t offset, int64_t size) {
  return slice_axis(block, 1, offset, size);
}
Value real(Value x) { return cast(x, DType::f32); }
Value low_bits(Value x, int bits) { return x & scalar_like(x, (1 << bits) - 1); }
Value as_signed(Value bytes) { return cast(bytes, DType::i8); }

Value half_at(Value block, int64_t offset) {
  const Value bits = field(block, offset, 1) + field(block, offset + 1, 1) * 256.0;
  return real(bitcast(cast(bits, DType::u16), DType::f16));
}

/// Each run of `run` bytes gives the lowest `bits` of all of them, then the next, and so on.
Value codes(Value bytes, int bits, int64_t run) {
  const Value runs = split_axis(bytes, 1, {bytes.dim(1) / run, 1, run});
  const Value shifts = cast(arange(bytes.graph(), 8 / bits, 2, 4), DType::i32) * Dim(bits);
  return merge_axes(low_bits(binary(Op::shift_right, runs, shifts), bits), 1, 4);
}

/// `x` times scales that each cover an equal part of the block.
Value scaled(Value x, Value scales) {
  return real(x) * repeat_each(scales, 1, x.dim(1) / scales.dim(1));
}

Value less_minimums(Value x, Value minimums) {
  return x - repeat_each(minimums, 1, x.dim(1) / minimums.dim(1));
}

Value looked_up(Value codes, const std::vector<double>& book) {
  return gather(constant(codes.graph(), Tensor::of_reals(DType::f32, {16}, book)), codes, 0);
}

Value nonlinear(Value nibbles) {
  return looked_up(nibbles,
                   {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

/// Twice the float4e2m1 values, without a negative zero.
Value doubled_float4(Value nibbles) {
  return looked_up(nibbles, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
}

Value nibbles_at(Value b, int64_t offset) { return codes(field(b, offset, 16), 4, 16); }

Value five_bits_at(Value b, int64_t offset) {
  return codes(field(b, offset, 4), 1, 1) * 16.0 + nibbles_at(b, offset + 4);
}

Value q2_k(Value b) {
  const Value factors = field(b, 0, 16);
  const Value y =
      scaled(codes(field(b, 16, 64), 2, 32), half_at(b, 80) * real(low_bits(factors, 4)));
  return less_minimums(y, half_at(b, 82) * real(factors / 16.0));
}

Value q3_k(Value b) {
  const Value steps = codes(field(b, 32, 64), 2, 32) + codes(field(b, 0, 32), 1, 32) * 4.0 - 4;
  const Value scales = codes(field(b, 96, 8), 4, 8) + codes(field(b, 104, 4), 2, 4) * 16.0 - 32;
  return scaled(steps, half_at(b, 108) * real(scales));
}

/// Q4_K and Q5_K have eight scales and eight minimums of six bits, in bytes 4 to 15.
Value with_six_bit_factors(Value b, Value steps) {
  const auto factors = [&](int which) {
    const Value front = field(b, 4 + 4 * which, 4);
    const Value nibbles = field(codes(field(b, 12, 4), 4, 4), 4 * which, 4);
    const Value all = concat({low_bits(front, 6), nibbles + front / 64.0 * 16.0}, 1);
    return half_at(b, 2 * which) * real(all);
  };
  const Value y = scaled(steps, factors(0));
  return less_minimums(y, factors(1));
}

Value q5_k(Value b) {
  const Value high = codes(field(b, 16, 32), 1, 32) * 16.0;
  return with_six_bit_factors(b, codes(field(b, 48, 128), 4, 32) + high);
}

Value q6_k(Value b) {
  const Value steps = codes(field(b, 0, 128), 4, 64) + codes(field(b, 128, 64), 2, 32) * 16.0 - 32;
  return scaled(steps, half_at(b, 208) * real(as_signed(field(b, 192, 16))));
}

Value q8_k(Value b) {
  Value bits = field(b, 3, 1);
  for (int byte = 2; byte >= 0; --byte) bits = bits * 256.0 + field(b, byte, 1);
  return scaled(as_signed(field(b, 4, 256)), bitcast(bits, DType::f32));
}

Value iq4_xs(Value b) {
  const Value scales = codes(field(b, 4, 4), 4, 1) + codes(field(b, 2, 2), 2, 1) * 16.0 - 32;
  return scaled(nonlinear(codes(field(b, 8, 128), 4, 16)), half_at(b, 0) * real(scales));
}

/// A byte holds digits of base 3 as a fraction of 256, the first digit the most significant.
Value tq1_0(Value b) {
  Values digits;
  for (const auto& [offset, size, count] : {std::array{0, 32, 5}, {32, 16, 5}, {48, 4, 4}}) {
    Value fraction = field(b, offset, size);
    for (int digit = 0; digit < count; ++digit) {
      digits.push_back(fraction * 3.0 / 256.0);
      fraction = low_bits(fraction * 3.0, 8);
    }
  }
  return scaled(concat(digits, 1) - 1, half_at(b, 52));
}

/// The scale is 2^(byte - 128), which is not normal for the two least bytes.
Value mxfp4(Value b) {
  const Value exponent = field(b, 0, 1);
  const Value bits = select(exponent < 2, (exponent + 1) * 0x1p21, (exponent - 1) * 0x1p23);
  return scaled(doubled_float4(nibbles_at(b, 1)), bitcast(bits, DType::f32));
}

/// The scales are float8e4m3fn without a sign, and what would be its NaN is 0.
Value nvfp4(Value b) {
  const Value bytes = field(b, 0, 4);
  const Value magnitude = low_bits(bytes, 7);
  const Value usual = real(bitcast(cast(magnitude, DType::u8), DType::f8e4m3fn));
  const Value scales = select(magnitude < 127, usual, real(bytes / 128.0) * 480.0);
  return scaled(doubled_float4(codes(field(b, 4, 32), 4, 8)), scales * 0.5);
}

struct BlockFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Value (*decode)(Value block);
};

const std::vector<BlockFormat>& formats() {
  static const std::vector<BlockFormat> all = {
      {"gguf:q1_0", 128, 18,
       [](Value b) { return scaled(codes(field(b, 2, 16), 1, 1) * 2.0 - 1, half_at(b, 0)); }},
      {"gguf:q2_0", 64, 18,
       [](Value b) { return scaled(codes(field(b, 2, 16), 2, 1) - 1, half_at(b, 0)); }},
      {"gguf:q4_0", 32, 18, [](Value b) { return scaled(nibbles_at(b, 2) - 8, half_at(b, 0)); }},
      {"gguf:q4_1", 32, 20,
       [](Value b) { return scaled(nibbles_at(b, 4), half_at(b, 0)) + half_at(b, 2); }},
      {"gguf:q5_0", 32, 22, [](Value b) { return scaled(five_bits_at(b, 2) - 16, half_at(b, 0)); }},
      {"gguf:q5_1", 32, 24,
       [](Value b) { return scaled(five_bits_at(b, 4), half_at(b, 0)) + half_at(b, 2); }},
      {"gguf:q8_0", 32, 34,
       [](Value b) { return scaled(as_signed(field(b, 2, 32)), half_at(b, 0)); }},
      {"gguf:q8_1", 32, 36,
       [](Value b) { return scaled(as_signed(field(b, 4, 32)), half_at(b, 0)); }},
      {"gguf:q2_k", 256, 84, q2_k},
      {"gguf:q3_k", 256, 110, q3_k},
      {"gguf:q4_k", 256, 144,
       [](Value b) { return with_six_bit_factors(b, codes(field(b, 16, 128), 4, 32)); }},
      {"gguf:q5_k", 256, 176, q5_k},
      {"gguf:q6_k", 256, 210, q6_k},
      {"gguf:q8_k", 256, 292, q8_k},
      {"gguf:iq4_nl", 32, 18,
       [](Value b) { return scaled(nonlinear(nibbles_at(b, 2)), half_at(b, 0)); }},
      {"gguf:iq4_xs", 256, 136, iq4_xs},
      {"gguf:tq1_0", 256, 54, tq1_0},
      {"gguf:tq2_0", 256, 66,
       [](Value b) { return scaled(codes(field(b, 0, 64), 2, 32) - 1, half_at(b, 64)); }},
      {"gguf:mxfp4", 32, 17, mxfp4},
      {"gguf:nvfp4", 64, 36, nvfp4},
  };
  return all;
}

}  // namespace

Value decode_gguf(Value bytes, std::string_view format, const Shape& shape) {
  const auto found = std::ranges::find(formats(), format, &BlockFormat::name);
  if (found == formats().end()) {
    fail(Fault::unsupported,
         "format '{}' is not supported; quantize to one without a code book, such as gguf:q4_k",
         format);
  }
  expect(!shape.empty() && shape.back() % found->elements == 0,
         "the last axis of {} does not hold whole blocks of {}", shape, found->elements);
  const Value blocks = reshape(bytes, {product(shape) / found->elements, found->bytes});
  return reshape(found->decode(cast(blocks, DType::i32)), shape);
}

}  // namespace tk
