#pragma once

// Scatter without atomics. The `length()` updates are sorted by their target, one of `targets()`
// rows of `columns()` vectors. One thread then applies a target's run of them to a vector, in
// order.

#include "sort.cuh"

namespace kiln {

/// An index that lies outside sorts after all the others.
template <class K>
struct TargetKeys {
  static KILN_INLINE typename K::Key at(const K& k, Index, Index i) {
    const Index target = resolve_index(k.index(i)[0], k.targets());
    return target < 0 ? k.targets() : target;
  }
};

/// The first place from `low` to `high` whose key is at least `key`.
template <class K>
KILN_INLINE Index lower_bound(const Entry<K>* sorted, Index low, Index high, Index key) {
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (Index(sorted[middle].key) < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

template <class K>
using Update = Vec<Compute<typename K::Element>, K::kWidth>;

/// Combines `value` with `term(i)` for each i from `first` up to `last`, loading several at a time.
template <class K, class Term>
KILN_INLINE void combine_terms(Update<K>& value, Index first, Index last, Term term) {
  constexpr int kBatch = 4;
#pragma unroll 1
  for (; first < last; first += kBatch) {
    Update<K> batch[kBatch];
    KILN_LANES(kBatch) batch[lane] = term(least(first + lane, last - 1));
    KILN_UNROLL for (int i = 0; i < kBatch; ++i) {
      if (first + i >= last) continue;
      KILN_LANES(K::kWidth) value[lane] = combine<K::kKind>(value[lane], batch[i][lane]);
    }
  }
}

/// Combines each `kChunk` sorted updates that have one target, which shortens the longest runs.
template <class K>
KILN_INLINE void combine_chunks(const K& k) {
  const Index i = Index(blockIdx.x) * K::kThreads + threadIdx.x;
  Index chunk = i;
  const Index column = take_digit(chunk, k.columns());
  await_inputs();
  if (chunk >= k.length() / K::kChunk) return;
  const auto* sorted = reinterpret_cast<const Entry<K>*>(k.sorted()) + chunk * K::kChunk;
  if (sorted[0].key != sorted[K::kChunk - 1].key || Index(sorted[0].key) == k.targets()) return;
  const auto update = [&](Index at) { return k.update(sorted[at].position, column); };
  Update<K> value = update(0);
  combine_terms<K>(value, 1, K::kChunk, update);
  reinterpret_cast<Update<K>*>(k.chunks())[i] = value;
}

/// With no more targets than updates, it stores every row. Otherwise the result already holds the
/// data. If `kHeld` is not 0 there are at most that many updates, and each block sorts them itself.
template <class K>
KILN_INLINE void scatter(const K& k) {
  await_inputs();
  const Entry<K>* sorted;
  if constexpr (K::kHeld > 0) {
    __shared__ Entry<K> held[K::kHeld];
    const int size = power_of_two_from(k.length());
    for (int i = threadIdx.x; i < size; i += K::kThreads)
      held[i] = i < k.length() ? Entry<K>::of(k, 0, i) : Entry<K>::last();
    sort_spans(held, size, size);
    sorted = held;
  } else {
    sorted = reinterpret_cast<const Entry<K>*>(k.sorted());
  }

  const Index count = least(k.targets(), k.length()) * k.columns();
  for (Index i = Index(blockIdx.x) * K::kThreads + threadIdx.x; i < count;
       i += Index(k.grid_size()) * K::kThreads) {
    Index target = i;
    const Index column = take_digit(target, k.columns());
    Index first = target;
    if (k.targets() <= k.length()) {
      first = lower_bound(sorted, 0, k.length(), target);
    } else {
      target = sorted[first].key;
      if (target == k.targets() || (first > 0 && Index(sorted[first - 1].key) == target)) continue;
    }
    Index reach = 1;
    while (first + reach < k.length() && Index(sorted[first + reach].key) == target) reach *= 2;
    const Index last =
        lower_bound(sorted, first + reach / 2, least(first + reach, k.length()), target + 1);

    const auto update = [&](Index at) { return k.update(sorted[at].position, column); };
    if constexpr (K::kKind == Reduction::none) {
      k.result(target, column, first < last ? update(last - 1) : k.x(target, column));
    } else {
      Update<K> value = k.x(target, column);
      if constexpr (K::kHeld == 0) {
        const Index begin = ceil_div(first, K::kChunk), end = last / K::kChunk;
        if (begin < end) {
          const auto* chunks = reinterpret_cast<const Update<K>*>(k.chunks()) + column;
          combine_terms<K>(value, first, begin * K::kChunk, update);
          combine_terms<K>(value, begin, end, [&](Index at) { return chunks[at * k.columns()]; });
          first = end * K::kChunk;
        }
      }
      combine_terms<K>(value, first, last, update);
      k.result(target, column, value);
    }
  }
}

}  // namespace kiln
