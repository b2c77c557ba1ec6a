#pragma once

// Norms and softmax over rows that are long, or may be: a fold finds each row's statistics, and a
// second pass applies them.

#include "fold.cuh"

namespace kiln {

template <class T>
struct alignas(2 * sizeof(T)) Statistics {
  T shift, scale;
};

/// Of `normalize`. Squares are taken about the running mean (Welford; Chan, Golub and LeVeque), so
/// that a mean far from 0 costs no precision.
template <class K>
struct Moments {
  using T = Compute<typename K::Element>;
  T count, mean, squares;

  static KILN_INLINE Moments empty() { return {}; }
  KILN_INLINE void add(T x, Index) {
    const T distance = x - mean;
    if (K::kCenter) mean += ratio(distance, ++count);
    squares += distance * (x - mean);
  }
  KILN_INLINE void merge(Moments other) {
    squares += other.squares;
    if (!K::kCenter) return;
    const T distance = other.mean - mean;
    const T move = count == 0 ? distance : distance * ratio(other.count, count + other.count);
    squares += move * (distance * count);
    mean += move;
    count += other.count;
  }
  KILN_INLINE Statistics<T> result(Index length) const {
    return {mean, T(1) / op::sqrt(squares / T(length) + T(K::kEpsilon))};
  }
  static KILN_INLINE T weigh(T shifted) { return shifted; }

  static KILN_INLINE T ratio(T a, T b) {
    if constexpr (is_same<T, f32>) return fast::div(a, b);
    return a / b;
  }
};

/// Of `softmax`: the sum of exp(x - peak).
template <class K>
struct Exponentials {
  using T = Compute<typename K::Element>;
  T peak, sum;

  static KILN_INLINE Exponentials empty() { return {lowest<T>(), 0}; }
  KILN_INLINE void add(T x, Index) { merge({x, 1}); }
  KILN_INLINE void merge(Exponentials other) {
    const T factor = weigh(other.peak == peak ? 0 : -op::abs(other.peak - peak));
    sum = other.peak > peak ? sum * factor + other.sum : other.sum * factor + sum;
    peak = op::max(peak, other.peak);
  }
  /// An infinite peak makes the whole row NaN.
  KILN_INLINE Statistics<T> result(Index) const { return {peak, weigh(peak - peak) / sum}; }
  static KILN_INLINE T weigh(T shifted) {
    if constexpr (is_half<typename K::Element>) return fast::exp(shifted);
    return op::exp(shifted);
  }
};

/// A loop in the order of the stores, which have `columns()` vectors side by side in each of
/// `steps()`. A thread takes `kUnroll` steps of one column, `kApart` from each other, and so loads
/// their statistics and parameters once. There are `count()` such threads.
template <class K>
KILN_INLINE void rescale(const K& k) {
  using Fold = typename K::Fold;
  constexpr int kBatch = K::kUnroll * K::kApart;
  const auto* statistics = reinterpret_cast<const Statistics<typename Fold::T>*>(k.results());
  Index outer = block_in_turn(k) * K::kThreads + threadIdx.x;
  await_inputs();
  if (outer >= k.count()) return;
  const Index column = take_digit(outer, k.columns());
  Index first = take_digit(outer, K::kApart);
  first += take_digit(outer, ceil_div(k.steps(), kBatch)) * kBatch;
  const auto step = [&](int u) { return least(first + u * K::kApart, k.steps() - 1); };

  decltype(k.x(0, 0, 0)) x[K::kUnroll];
  typename K::Side sides[K::kUnroll];
  KILN_UNROLL for (int u = 0; u < K::kUnroll; ++u) {
    x[u] = k.x(outer, column, step(u));
    sides[u] = k.fetch(outer, column, step(u));
  }
  KILN_UNROLL for (int u = 0; u < K::kUnroll; ++u) {
    KILN_LANES(K::kResultWidth) {
      const auto row = statistics[k.row(outer, column, step(u), lane)];
      x[u][lane] = Fold::weigh(x[u][lane] - row.shift) * row.scale;
    }
  }
  KILN_UNROLL for (int u = 0; u < K::kUnroll; ++u) {
    if (first + u * K::kApart < k.steps()) k.finish(outer, column, step(u), x[u], sides[u]);
  }
}

/// Both passes in one launch, by a team for each row. Vectors lie along it, or have one element.
template <class K>
KILN_INLINE void fold_and_rescale(const K& k) {
  using Fold = typename K::Fold;
  __shared__ Statistics<typename Fold::T> statistics[K::kThreads];
  const Member<K> me(k);
  await_inputs();
  Vec<Fold, 1> total = {Fold::empty()};
  for (Index step = me.rank; step < k.steps(); step += me.team) {
    const auto x = k.x(me.outer, me.column, step);
    KILN_LANES(K::kWidth) total[0].add(x[lane], 0);
  }
  merge_team(me, total);
  if (me.rank == 0) statistics[threadIdx.x] = total[0].result(k.steps() * K::kWidth);
  __syncthreads();
  const auto row = statistics[threadIdx.x - me.rank * me.stride];
  for (Index step = me.rank; step < k.steps() && me.exists; step += me.team) {
    auto x = k.x(me.outer, me.column, step);
    KILN_LANES(K::kWidth) x[lane] = Fold::weigh(x[lane] - row.shift) * row.scale;
    k.finish(me.outer, me.column, step, x, k.fetch(me.outer, me.column, step));
  }
}

}  // namespace kiln
