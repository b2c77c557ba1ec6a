#pragma once

#include "short_rows.cuh"

namespace kiln {

/// A loop over `count()` vectors. A thread takes `kUnroll` of them, and loads all before it stores.
/// Every thread calls `x`, since a norm there takes the whole warp.
template <class K>
KILN_INLINE void pointwise(const K& k) {
  const Index first = block_in_turn(k) * (K::kThreads * K::kUnroll) + threadIdx.x;
  decltype(k.x(0)) values[K::kUnroll];
  typename K::Side sides[K::kUnroll];
  await_inputs(k);
  KILN_UNROLL for (int u = 0; u < K::kUnroll; ++u) {
    const Index i = least(first + u * K::kThreads, k.count() - 1);
    values[u] = k.x(i);
    sides[u] = k.fetch(i);
  }
  KILN_UNROLL for (int u = 0; u < K::kUnroll; ++u) {
    const Index i = first + u * K::kThreads;
    if (i < k.count()) k.finish(i, values[u], sides[u]);
  }
}

}  // namespace kiln
