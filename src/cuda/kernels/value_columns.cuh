#pragma once

#include "kernel.cuh"

namespace kiln {

/// Stores each feature of an attention's values as a row, whose keys go in eights as
/// `QuerySlab::arrange` has their weights. A thread takes four features of eight keys.
template <class K>
KILN_INLINE void value_columns(const K& k) {
  Index head = Index(blockIdx.x) * K::kThreads + threadIdx.x;
  const Index four = take_digit(head, K::kValueSize / 4);
  const Index eight = take_digit(head, k.eights());
  await_inputs();
  if (head >= k.heads()) return;

  Vec<f32, 4> rows[8];
  KILN_LANES(8) rows[lane] = k.v(head, 8 * eight + lane, four, 8 * eight + lane < k.keys());
  KILN_UNROLL for (int feature = 0; feature < 4; ++feature) {
    const Index start = 8 * ((head * K::kValueSize + 4 * four + feature) * k.eights() + eight);
    KILN_UNROLL for (int odd = 0; odd < 2; ++odd) {
      Vec<f32, 4> keys;
      KILN_LANES(4) keys[lane] = rows[2 * lane + odd][feature];
      store<4>(k.columns(), start + 4 * odd, keys);
    }
  }
}

}  // namespace kiln
