#pragma once

#include "reduction.cuh"

namespace kiln {

/// Calls `await`, and has `put(step, Vec)` leave in shared memory the one row of `a`, whose
/// prologue starts with a norm of `x`. Every block does so for itself, which is quicker than a
/// launch.
template <class K>
KILN_INLINE void normalize_prologue(const K& k, auto await, auto put) {
  constexpr int kHeld = (K::kSteps + K::kThreads - 1) / K::kThreads;
  const auto step = [](int i) { return Index(i * K::kThreads + threadIdx.x); };
  typename K::PrologueSide sides[kHeld];
  Vec<f32, K::kWidth> x[kHeld];
  if (!K::kFixedPrologue) await();
  KILN_LANES(kHeld) sides[lane] = k.fetch_prologue(least(step(lane), K::kSteps - 1));
  if (K::kFixedPrologue) await();
  KILN_LANES(kHeld) x[lane] = k.x(least(step(lane), K::kSteps - 1));

  // Each sum has memory of its own, so it needs only one barrier.
  __shared__ __align__(16) f32 partials[2][K::kThreads / 32];
  const auto mean_of = [&](auto& partial, auto term) {
    f32 sum = 0;
    KILN_UNROLL for (int i = 0; i < kHeld; ++i) {
      if (step(i) >= K::kSteps) continue;
      KILN_LANES(K::kWidth) sum += term(x[i][lane]);
    }
    sum = reduce_one_among<Reduction::sum, K::kThreads, 32>(sum);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = 0;
    KILN_LANES(K::kThreads / 32) sum += partial[lane];
    return sum * (1.f / (K::kSteps * K::kWidth));
  };
  const f32 pivot = K::kCenter ? k.x(0)[0] : 0.f;  // Makes the mean of a constant row exact.
  const f32 mean =
      K::kCenter ? pivot + mean_of(partials[0], [=](f32 each) { return each - pivot; }) : 0.f;
  const f32 variance =
      mean_of(partials[1], [=](f32 each) { return (each - mean) * (each - mean); });
  const f32 scale = rsqrtf(variance + f32(K::kEpsilon));
  KILN_UNROLL for (int i = 0; i < kHeld; ++i) {
    if (step(i) >= K::kSteps) continue;
    KILN_LANES(K::kWidth) x[i][lane] = (x[i][lane] - mean) * scale;
    put(step(i), k.prologue(step(i), x[i], sides[i]));
  }
  __syncthreads();
}

template <class K>
KILN_INLINE const typename K::Element* normalized_row(const K& k) {
  __shared__ __align__(16) typename K::Element row[K::kSteps * K::kWidth];
  normalize_prologue(
      k, [&] { await_inputs(k); },
      [](Index step, const auto& x) { store<K::kWidth>(row, step * K::kWidth, x); });
  return row;
}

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
  const Index vector = unsigned_div(column, K::kResultWidth);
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
    KILN_UNROLL for (int r = 0; r < K::kRows; ++r) sides[r] = k.fetch(batch, row(r), vector);
  };
  if (K::kFixedB) load_weights(member);
  if (K::kFixedSide) load_sides();
  const auto read_a = [&] {
    if constexpr (K::kNormalizes) {
      return [a = normalized_row(k)](int, Index step) {
        return unpacked(load_packed<K::kWidth>(a, step * K::kWidth, step < K::kSteps));
      };
    } else {
      await_inputs(k);
      return [&](int r, Index step) { return k.a(batch, row(r), step, step < k.steps()); };
    }
  }();
  if (!K::kFixedB) load_weights(member);
  if (!K::kFixedSide) load_sides();

  Vec<T, K::kRows> sums = {};
  for (Index first = member; first < k.steps(); first += K::kHeld * K::kTeam) {
    if (first != member) load_weights(first);
    KILN_UNROLL for (int i = 0; i < K::kHeld; ++i) {
      const Index step = first + i * K::kTeam;
      KILN_UNROLL for (int r = 0; r < K::kRows; ++r) {
        const auto a = read_a(r, step);
        KILN_LANES(K::kWidth) sums[r] = op::add(sums[r], op::mul(a[lane], weights[i][lane]));
      }
    }
  }
  sums = reduce_among<Reduction::sum, K::kThreads, K::kTeam, 1, false>(sums);
  // An epilogue that combines columns runs in the team of the first.
  __shared__ Vec<T, K::kRows> totals[kColumns];
  const int team = threadIdx.x / K::kTeam;
  if constexpr (K::kResultWidth > 1) {
    if (member == 0) totals[team] = sums;
    __syncthreads();
  }
  if (member != 0 || team % K::kResultWidth != 0 || wanted >= k.columns()) return;
  KILN_UNROLL for (int r = 0; r < K::kRows; ++r) {
    Vec<T, K::kResultWidth> values;
    KILN_LANES(K::kResultWidth) values[lane] = lane == 0 ? sums[r] : totals[team + lane][r];
    if (top + r < k.rows()) k.finish(batch, top + r, vector, values, sides[r]);
  }
}

}  // namespace kiln
