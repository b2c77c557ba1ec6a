#pragma once

// The floats that C++ has no type for: float16, bfloat16, and those of 8 and 4 bits.

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace tk {

/// The bits of the nearest value of `type`, ties to even, as ONNX's Cast gives them.
///
/// Past the largest value, float16 and bfloat16 give infinity and float4 its largest value. A
/// float8 gives its largest value if `saturate`, else infinity if it has one, else NaN. float4 has
/// no NaN, and gives -0 for one. float8e8m0 ignores the sign and rounds up; under its smallest
/// value it gives that value if `saturate`, else NaN.
uint16_t encode_float(DType type, double value, bool saturate = true);
/// Exact.
float decode_float(DType type, uint16_t bits);

/// The same for arrays of float16 or bfloat16, at memory speed. The 16-bit side needs no alignment.
void encode_halves(DType type, const float* from, void* to, size_t count);
void decode_halves(DType type, const void* from, float* to, size_t count);

}  // namespace tk
