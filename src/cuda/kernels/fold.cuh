#pragma once

// Folding each line of a tensor into one result. A fold starts `empty`, `add`s elements, and can
// `merge` with the fold of other elements. The order of merging is fixed, and so are the bits.

#include "team.cuh"

namespace kiln {

/// Of `reduce`.
template <class K>
struct Total {
  using T = Compute<typename K::Element>;
  using Sum = Accumulator<K::kKind, T>;
  Sum sum;

  static KILN_INLINE Total empty() { return {identity<K::kKind, Sum>()}; }
  KILN_INLINE void add(T x, Index) { merge({Sum(x)}); }
  KILN_INLINE void merge(Total other) { sum = combine<K::kKind>(sum, other.sum); }
  KILN_INLINE T result(Index count) const {
    // A half type has no digits for what an exact division adds.
    if constexpr (K::kKind == Reduction::mean && is_half<typename K::Element>)
      return sum * (1.f / f32(count));
    return conclude<K::kKind, T>(sum, count);
  }
};

/// Of `arg_reduce`.
template <class K>
struct Extreme {
  using T = Compute<typename K::Element>;
  T value;
  Index position;

  static KILN_INLINE Extreme empty() {
    return {identity<K::kKind, T>(), K::kLast ? 0 : highest<Index>()};
  }
  KILN_INLINE void add(T x, Index at) { merge({x, at}); }
  KILN_INLINE void merge(Extreme other) {
    const bool wins_tie = K::kLast ? other.position > position : other.position < position;
    if (beats(other.value, value) | (wins_tie & !beats(value, other.value))) *this = other;
  }
  KILN_INLINE i64 result(Index count) const { return count > 0 ? position : 0; }

  static KILN_INLINE bool beats(T a, T b) {
    return (b == b) & !(K::kKind == Reduction::max ? a <= b : a >= b);
  }
};

/// Folds each part of each line. The fold goes to `partial_folds()`, unless the line has but one
/// part and the kernel `kConcludes`. Parts that `kInterleave` sweep the line together, and so keep
/// to the order in which the kernels around them use the L2 cache.
template <class K>
KILN_INLINE void fold(const K& k) {
  using Fold = typename K::Fold;
  constexpr int kBatch = 4;
  constexpr int kLines = K::kAcross ? K::kWidth : 1;
  const Member<K> me(k);
  await_inputs(k);

  Vec<Fold, K::kWidth> lanes;
  KILN_LANES(K::kWidth) lanes[lane] = Fold::empty();
  const Index first = K::kInterleave ? me.part * kBatch * me.team : me.first;
  const Index last = K::kInterleave ? k.steps() : me.last;
  const Index pitch = kBatch * me.team * (K::kInterleave ? k.parts() : 1);
#pragma unroll 1
  for (Index place = first + me.rank; place < last; place += pitch) {
    const auto step_at = [&](Index step) {
      if constexpr (K::kInterleave) return in_turn(k, step, last);
      return step;
    };
    decltype(k.x(0, 0, 0)) x[kBatch];
    KILN_LANES(kBatch) {
      const Index step = place + lane * me.team;
      x[lane] = k.x(me.outer, me.column, step_at(step < last ? step : place));
    }
    KILN_UNROLL for (int i = 0; i < kBatch; ++i) {
      if (place + i * me.team >= last) continue;
      const Index step = step_at(place + i * me.team);
      KILN_LANES(K::kWidth)
        lanes[lane].add(x[i][lane], K::kAcross ? step : step * K::kWidth + lane);
    }
  }
  Vec<Fold, kLines> folds;
  KILN_LANES(kLines) folds[lane] = lanes[lane];
  KILN_LANES(K::kWidth - kLines) folds[0].merge(lanes[lane + 1]);
  merge_team(me, folds);
  if (me.rank != 0 || !me.exists) return;

  if constexpr (K::kConcludes) {
    if (k.parts() == 1) {
      Vec<decltype(folds[0].result(0)), kLines> results;
      KILN_LANES(kLines) results[lane] = folds[lane].result(k.length());
      k.finish(me.outer, me.column, results, k.fetch(me.outer, me.column));
      return;
    }
  }
  if constexpr (K::kFoldSize > 0) {
    static_assert(sizeof(Fold) <= K::kFoldSize);
    Fold* partial = reinterpret_cast<Fold*>(k.partial_folds());
    KILN_LANES(kLines) partial[(me.line * kLines + lane) * k.parts() + me.part] = folds[lane];
  }
}

/// Merges each run of `steps()` partial folds. The result goes to the epilogue if the kernel
/// `kConcludes`, and otherwise to `results()`.
template <class K>
KILN_INLINE void merge_folds(const K& k) {
  using Fold = typename K::Fold;
  const Member<K> me(k);
  const Fold* partial = reinterpret_cast<const Fold*>(k.partial_folds()) + me.line * k.steps();
  await_inputs(k);
  Vec<Fold, 1> total = {Fold::empty()};
#pragma unroll 4
  for (Index step = me.rank; step < k.steps(); step += me.team) total[0].merge(partial[step]);
  merge_team(me, total);
  if (me.rank != 0 || !me.exists) return;

  auto result = total[0].result(k.length());
  if constexpr (K::kConcludes) {
    k.finish(me.line, {result}, k.fetch(me.line));
  } else {
    reinterpret_cast<decltype(result)*>(k.results())[me.line] = result;
  }
}

}  // namespace kiln
