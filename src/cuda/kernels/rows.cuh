#pragma once

// Primitives that need a statistic of a whole row before they can give any of it.

#include "reduction.cuh"

namespace kiln {

/// One of `rows()` rows of `vectors()` vectors, shared by `kTeam` threads. Each keeps its `kHeld`
/// vectors in registers; if that is 0 the row is too long, and is read again on every pass.
/// If `kAcross`, rows lie side by side in memory, and so neighbouring threads take different ones.
template <class K>
class Row {
 public:
  using T = Compute<typename K::Element>;
  using Lanes = Vec<T, K::kResultWidth>;

  KILN_INLINE explicit Row(const K& kernel) : k_(kernel) {
    const Index row =
        block_in_turn(k_) * kRows + (K::kAcross ? threadIdx.x % kRows : threadIdx.x / K::kTeam);
    exists_ = row < k_.rows();
    row_ = least(row, k_.rows() - 1);
    if (!K::kFixedSide) await_inputs(k_);
    KILN_UNROLL for (int i = 0; i < K::kHeld; ++i) sides_[i] =
        k_.fetch(row_, least(column(i), k_.vectors() - 1));
    if (K::kFixedSide) await_inputs(k_);
    KILN_UNROLL for (int i = 0; i < K::kHeld; ++i) held_[i] =
        k_.x(row_, least(column(i), k_.vectors() - 1));
  }

  KILN_INLINE T first() const { return k_.x(row_, 0)[0]; }
  KILN_INLINE Index size() const { return k_.vectors() * K::kResultWidth; }

  /// Combines `term(element)` over the row, for every thread of the team.
  template <Reduction Kind>
  KILN_INLINE T reduce(auto term) const {
    // Each step of a chain waits for the one before, and few other warps fill that time.
    constexpr int kChains = K::kResultWidth < 4 ? K::kResultWidth : 4;
    Vec<T, kChains> totals;
    KILN_LANES(kChains) totals[lane] = identity<Kind, T>();
    visit([&](Index, const Lanes& x, int) {
      KILN_LANES(K::kResultWidth)
        totals[lane % kChains] = combine<Kind>(totals[lane % kChains], term(x[lane]));
    });
    KILN_LANES(kChains - 1) totals[0] = combine<Kind>(totals[0], totals[lane + 1]);
    return reduce_among<Kind, K::kThreads, K::kTeam, kStride>(Vec<T, 1>{totals[0]})[0];
  }

  /// Hands `map(element)` to the epilogue.
  template <class Map>
  KILN_INLINE void finish(Map map) const {
    if (!exists_) return;
    const auto store = [&](Suspicion* suspicion) {
      visit([&](Index at, Lanes x, int slot) {
        KILN_LANES(K::kResultWidth) x[lane] = map(x[lane]);
        k_.finish(row_, at, x, K::kHeld > 0 ? sides_[slot] : k_.fetch(row_, at), {suspicion});
      });
    };
    store_and_settle(store);
  }

 private:
  static constexpr int kRows = K::kThreads / K::kTeam;
  static constexpr int kStride = K::kAcross && K::kTeam > 1 ? kRows : 1;

  KILN_INLINE Index column(Index i) const {
    return i * K::kTeam + threadIdx.x / kStride % K::kTeam;
  }

  template <class Visit>
  KILN_INLINE void visit(Visit action) const {
    if constexpr (K::kHeld > 0) {
      KILN_UNROLL for (int i = 0; i < K::kHeld; ++i) {
        if (column(i) < k_.vectors()) action(column(i), held_[i], i);
      }
    } else {
      for (Index at = column(0); at < k_.vectors(); at += K::kTeam) action(at, k_.x(row_, at), 0);
    }
  }

  const K& k_;
  Index row_;
  bool exists_;
  Lanes held_[K::kHeld > 0 ? K::kHeld : 1];
  typename K::Side sides_[K::kHeld > 0 ? K::kHeld : 1];
};

template <class K>
KILN_INLINE void normalize(const K& k) {
  using T = typename Row<K>::T;
  const Row<K> row(k);
  const T share = T(1) / T(row.size());
  T mean = 0;
  if constexpr (K::kCenter) {  // Counted from an element, the mean of a constant row is exact.
    const T pivot = row.first();
    mean = pivot + share * row.template reduce<Reduction::sum>([=](T x) { return x - pivot; });
  }
  const T variance =
      share * row.template reduce<Reduction::sum>([=](T x) { return (x - mean) * (x - mean); });
  T scale;
  if constexpr (is_half<typename K::Element>) {
    scale = rsqrtf(variance + T(K::kEpsilon));
  } else {
    scale = T(1) / op::sqrt(variance + T(K::kEpsilon));
  }
  row.finish([=](T x) { return (x - mean) * scale; });
}

template <class K>
KILN_INLINE void softmax(const K& k) {
  using T = typename Row<K>::T;
  const Row<K> row(k);
  const T peak = row.template reduce<Reduction::max>([](T x) { return x; });
  const auto weight = [=](T x) {
    if constexpr (is_half<typename K::Element>) {
      return fast::exp(x - peak);
    } else {
      return op::exp(x - peak);
    }
  };
  const T scale = T(1) / row.template reduce<Reduction::sum>(weight);
  row.finish([=](T x) { return weight(x) * scale; });
}

}  // namespace kiln
