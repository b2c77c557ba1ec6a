#pragma once

#include "kernel.cuh"

namespace kiln {

/// Puts a weight into its device layout. One kernel serves every shape, so loading compiles little.
template <class T>
struct Repack {
  static constexpr int kMaxRank = 16;
  const T* from;
  T* to;
  i64 count;
  i64 rank;
  i64 sizes[kMaxRank];    ///< In the new order, from the innermost axis out.
  i64 strides[kMaxRank];  ///< Of those axes in `from`.

  KILN_INLINE void run() const {
    const Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= count) return;
    Index rest = i;
    Index source = 0;
    for (int axis = 0; axis < rank; ++axis) source += take_digit(rest, sizes[axis]) * strides[axis];
    if constexpr (bit_width<T> < 8) {
      store<1>(to, i, load<1>(from, source));
    } else {
      to[i] = from[source];
    }
  }
};

}  // namespace kiln
