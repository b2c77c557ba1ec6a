#pragma once

#include "network/call.h"

namespace tk {

/// These take a scale and a zero point that broadcast to `x`. The zero point may be none.
Value quantize(Value x, Value scale, Value zero_point, DType dtype, bool saturate = true);
/// In float32.
Value dequantize(Value x, Value scale, Value zero_point);
/// x - zero_point, in int32.
Value centered(Value x, Value zero_point);

/// A scale or zero point of one element as a scalar, and a vector along `axis`. None stays none.
Value per_channel(Value parameter, int64_t axis, int rank);
/// One for each block of `size` along `axis`, repeated to cover `length`.
Value per_block(Value parameter, int64_t axis, int64_t size, const Dim& length);

/// The integers of `bits` bits that the bytes along the last axis hold, from the low bits up.
Value unpack_bytes(Value bytes, int64_t bits);

/// The int32 product of matrices, with zero points for the rows of `a` and the columns of `b`.
Value integer_product(Value a, Value a_zero_point, Value b, Value b_zero_point);
/// uint8 values that span the range of `x` and 0, their scale, and their zero point.
Values quantize_dynamically(Value x);

Value lower_quantize_linear(const Call& c);
Value lower_dequantize_linear(const Call& c);

}  // namespace tk
