#pragma once

#include "eval/kernel.h"

namespace tk::host {

/// Where the elements of an array lie, in elements from an address.
struct Placement {
  int64_t offset = 0;
  Ints strides;
};

/// Copies an array of `shape` from input number `input` to the result, bit for bit.
Kernel copy_kernel(DType type, const Ints& shape, size_t input, const Placement& from,
                   const Placement& to);

}  // namespace tk::host
