#pragma once

#include "reduction.cuh"

namespace kiln {

/// A matrix product of few rows, whose time goes into reading `b`. `kTeam` threads share a column
/// and `kRows` rows. Each loads its first `kHeld` vectors of weights before the inputs are ready.
template <class K>
KILN_INLINE void gemv(const K& k) {
  using T = Compute<typename K::Element>;
  constexpr int kColumns = K::kThreads / K::kTeam;
  const int member = threadIdx.x % K::kTeam;
  Index batch = blockIdx.x;
  const Index top = take_digit(batch, ceil_div(k.rows(), K::kRows)) * K::kRows;
  const Index wanted =
      take_digit(batch, ceil_div(k.columns(), kColumns)) * kColumns + threadIdx.x / K::kTeam;
  const Index column = least(wanted, k.columns() - 1);
  const auto row = [&](int r) { return least(top + r, k.rows() - 1); };

  decltype(k.b(0, 0, 0)) weights[K::kHeld];
  const auto load_weights = [&](Index first) {
    KILN_UNROLL for (int i = 0; i < K::kHeld; ++i) {
      const Index step = first + i * K::kTeam;
      weights[i] = k.b(batch, column, step, step < k.steps());
    }
  };
  typename K::Side sides[K::kRows];
  const auto load_sides = [&] {
    KILN_UNROLL for (int r = 0; r < K::kRows; ++r) sides[r] = k.fetch(batch, row(r), column);
  };
  if (K::kFixedB) load_weights(member);
  if (K::kFixedSide) load_sides();
  await_inputs();
  if (!K::kFixedB) load_weights(member);
  if (!K::kFixedSide) load_sides();

  Vec<T, K::kRows> sums = {};
  for (Index first = member; first < k.steps(); first += K::kHeld * K::kTeam) {
    if (first != member) load_weights(first);
    KILN_UNROLL for (int i = 0; i < K::kHeld; ++i) {
      const Index step = first + i * K::kTeam;
      KILN_UNROLL for (int r = 0; r < K::kRows; ++r) {
        const auto a = k.a(batch, row(r), step, step < k.steps());
        KILN_LANES(K::kWidth) sums[r] = op::add(sums[r], op::mul(a[lane], weights[i][lane]));
      }
    }
  }
  sums = reduce_among<Reduction::sum, K::kThreads, K::kTeam, 1, false>(sums);
  if (member != 0 || wanted >= k.columns()) return;
  KILN_UNROLL for (int r = 0; r < K::kRows; ++r) {
    if (top + r < k.rows()) k.finish(batch, top + r, column, {sums[r]}, sides[r]);
  }
}

}  // namespace kiln
