#pragma once

// The forms that quantized values take in a graph. A "code" is an element of a quantized tensor.

#include <optional>

#include "ir/rewrite.h"

namespace tk {

/// The integers and floats of 8 bits or fewer that stand for real numbers.
bool is_code(DType type);
/// float32, float16 or bfloat16.
constexpr bool is_real(DType type) { return type == DType::f32 || is_half(type); }
/// Whether `x` is a cast from one of those types to another.
bool is_real_cast(Value x);
/// What lies under the views and such casts that give `x`.
Value under_views_and_casts(Value x);

/// Whether `x` is a cast of codes to a wider type.
bool is_decoding(Value x);
/// The same for a matrix of codes, which may be weights, unlike a vector of zero points.
bool decodes_matrix(Value x);
/// Whether every element is 0 and not -0, if `x` is a constant under views and decoding.
bool is_zero(Value x);

/// (decoded - zero_point) * scale. The last two may be none.
struct Dequantization {
  Value decoded;
  Value zero_point;
  Value scale;

  Value codes() const { return decoded.input(0); }
};
std::optional<Dequantization> as_dequantization(Value x);
/// The same under the views and casts that give the matrix `x`, if its codes and scales are
/// constants, and its scales are not just one for each row or column.
std::optional<Dequantization> as_blocks(Value x);

/// cast(round(real / scale) + zero_point), without the rounding if the codes are floats. The
/// scale is positive, and so near 1 that products with its reciprocal stay in range.
struct Quantization {
  Value real;
  double scale = 1;
  double zero_point = 0;
};
std::optional<Quantization> as_quantization(Value codes);

/// Whether 8-bit tensor cores can do this matmul or convolution on these codes for its inputs.
bool suits_codes(Value contraction, Value data, Value weights);
/// Whether `x` is a float32 matmul or convolution straight from two decodings that suit it.
bool is_quantized_contraction(Value x);

}  // namespace tk
