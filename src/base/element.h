#pragma once

// Single elements as bits, and the conversions that `Op::cast` defines between them.

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace tk {

/// The bits of element `index` of a packed array, which needs no alignment.
uint64_t read_bits(const std::byte* data, int width, int64_t index);
/// Keeps the low `width` bits, and leaves the neighbours in the same byte as they are.
void write_bits(std::byte* data, int width, int64_t index, uint64_t bits);

double to_real(DType type, uint64_t bits);
/// A uint64 keeps its bits.
int64_t to_integer(DType type, uint64_t bits);

/// The results may have bits set past the type's width.
uint64_t from_real(DType type, double value, bool saturate = true);
uint64_t from_unsigned(DType type, uint64_t value, bool saturate = true);
uint64_t from_signed(DType type, int64_t value, bool saturate = true);

}  // namespace tk
