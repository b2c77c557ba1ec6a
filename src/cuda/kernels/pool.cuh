#pragma once

#include "reduction.cuh"

namespace kiln {

/// A thread for each of `count()` result vectors, whose window has `kRows` rows of `kColumns` taps.
/// `x` gives the identity in the padding.
template <class K>
KILN_INLINE void pool(const K& k) {
  using T = Compute<typename K::Element>;
  using Sum = Accumulator<K::kKind, T>;
  const Index i = block_in_turn(k) * K::kThreads + threadIdx.x;
  const auto side = await_and_fetch(k, least(i, k.count() - 1));
  if (i >= k.count()) return;

  Vec<Sum, K::kResultWidth> totals;
  KILN_LANES(K::kResultWidth) totals[lane] = identity<K::kKind, Sum>();
  Index inside = 0;
  // About nine loads are in flight.
  constexpr int kColumnsAtOnce = K::kColumns <= 16 ? K::kColumns : 8;
  constexpr int kRowsAtOnce = K::kColumns <= 4 ? 9 / K::kColumns : 1;
#pragma unroll kRowsAtOnce
  for (int row = 0; row < K::kRows; ++row) {
#pragma unroll kColumnsAtOnce
    for (int column = 0; column < K::kColumns; ++column) {
      const auto x = k.x(i, row, column);
      KILN_LANES(K::kResultWidth) totals[lane] = combine<K::kKind>(totals[lane], Sum(x[lane]));
      inside += k.is_inside(i, row, column);
    }
  }
  Vec<T, K::kResultWidth> values;
  KILN_LANES(K::kResultWidth) values[lane] = conclude<K::kKind, T>(totals[lane], inside);
  k.finish(i, values, side);
}

}  // namespace kiln
