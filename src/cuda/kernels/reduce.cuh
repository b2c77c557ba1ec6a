#pragma once

#include "reduction.cuh"

namespace kiln {

/// `results()` reductions of `steps()` vectors each, by `kTeam` threads. Vectors and neighbouring
/// threads both follow the contiguous axis: a reduced one, or if `kAcross` a kept one, along which
/// a block then takes `kThreads / kTeam` results.
template <class K>
KILN_INLINE void reduce(const K& k) {
  using T = Compute<typename K::Element>;
  using Sum = Accumulator<K::kKind, T>;
  constexpr int kResults = K::kThreads / K::kTeam;
  const int member = K::kAcross ? threadIdx.x / kResults : threadIdx.x % K::kTeam;
  const Index result =
      Index(blockIdx.x) * kResults + (K::kAcross ? threadIdx.x % kResults : threadIdx.x / K::kTeam);
  const Index source = least(result, k.results() - 1);
  const auto side = await_and_fetch(k, source);

  Vec<Sum, K::kResultWidth> totals;
  KILN_LANES(K::kResultWidth) totals[lane] = identity<K::kKind, Sum>();
#pragma unroll 4
  for (Index step = member; step < k.steps(); step += K::kTeam) {
    const auto x = k.x(source, step);
    KILN_LANES(K::kWidth) {
      Sum& total = totals[K::kAcross ? lane : 0];
      total = combine<K::kKind>(total, Sum(x[lane]));
    }
  }
  totals = reduce_among < K::kKind, K::kThreads, K::kTeam,
  K::kAcross && K::kTeam != 1 ? kResults : 1, false > (totals);

  if (member != 0 || result >= k.results()) return;
  Vec<T, K::kResultWidth> values;
  KILN_LANES(K::kResultWidth)
    values[lane] = conclude<K::kKind, T>(totals[lane], k.steps() * (K::kAcross ? 1 : K::kWidth));
  k.finish(result, values, side);
}

}  // namespace kiln
