#pragma once

// Primitives in which the order of the elements matters. They give the same result on every run.

#include "reduction.cuh"

namespace kiln {

template <class T>
KILN_INLINE bool is_nan(T x) {
  return x != x;
}

/// A block for each row.
template <class K>
KILN_INLINE void arg_reduce(const K& k) {
  using T = Compute<typename K::Element>;
  const Index row = blockIdx.x;
  const auto side = await_and_fetch(k, row, 0);
  T extreme = identity<K::kKind, T>();
  for (Index i = threadIdx.x; i < k.length(); i += K::kThreads)
    extreme = combine<K::kKind>(extreme, k.x(row, i)[0]);
  extreme = reduce_one_among<K::kKind, K::kThreads, K::kThreads>(extreme);

  constexpr Reduction kTies = K::kLast ? Reduction::max : Reduction::min;
  Index position = K::kLast ? 0 : greatest(k.length() - 1, 0);
  for (Index i = threadIdx.x; i < k.length(); i += K::kThreads) {
    const T x = k.x(row, i)[0];
    if (x == extreme || is_nan(x)) position = combine<kTies>(position, i);
  }
  position = reduce_one_among<kTies, K::kThreads, K::kThreads>(position);
  if (threadIdx.x == 0) k.finish(row, 0, {position}, side);
}

/// A block for each row.
template <class K>
KILN_INLINE void scan(const K& k) {
  using T = Compute<typename K::Element>;
  const Index row = blockIdx.x;
  await_inputs();
  T carry = identity<K::kKind, T>();
  for (Index start = 0; start < k.length(); start += K::kThreads) {
    const Index i = start + threadIdx.x;
    const T total = scan_block<K::kKind, K::kThreads>(k.x(row, i, i < k.length())[0], carry);
    if (i < k.length()) k.finish(row, i, {total}, k.fetch(row, i));
  }
}

/// One block.
template <class K>
KILN_INLINE void compact(const K& k) {
  await_inputs();
  Index found = 0;
  for (Index start = 0; start < k.length(); start += K::kThreads) {
    const Index i = start + threadIdx.x;
    const bool chosen = k.x(0, i, i < k.length())[0];
    const Index place = scan_block<Reduction::sum, K::kThreads>(Index(chosen), found) - 1;
    if (chosen && place < k.count()) k.finish(0, place, {i}, k.fetch(0, place));
  }
  for (Index place = found + threadIdx.x; place < k.count(); place += K::kThreads)
    k.finish(0, place, {0}, k.fetch(0, place));
}

/// A warp for each element counts those that precede it, and stops once `count()` do. That needs
/// no scratch memory, and suits top-k, though a full sort takes quadratic work.
template <class K>
KILN_INLINE void sort(const K& k) {
  using T = Compute<typename K::Element>;
  constexpr int kBatch = 8;
  await_inputs();
  Index row = Index(blockIdx.x) * (K::kThreads / 32) + threadIdx.x / 32;
  const Index i = take_digit(row, k.length());
  if (row >= k.rows()) return;
  const auto less = [](T a, T b) { return a < b || (is_nan(b) && !is_nan(a)); };
  const T own = k.x(row, i)[0];

  // It looks both ways from the element, around the row's ends. That spreads the warps' reads, and
  // finds the predecessors at once in a row that is tied or in either order.
  Index rank = 0;
  for (Index start = 1; 2 * start <= k.length() && rank < k.count(); start += 16 * kBatch) {
    Index ahead = 0;
    KILN_UNROLL for (int u = 0; u < kBatch; ++u) {
      const int backward = u % 2;
      const Index distance = start + u / 2 * 32 + threadIdx.x % 32;
      const bool is_new = 2 * distance + backward <= k.length();
      Index j = i + (backward ? k.length() - distance : distance);
      if (j >= k.length()) j -= k.length();
      const T other = k.x(row, j, is_new)[0];
      const T a = K::kDescending ? own : other;
      const T b = K::kDescending ? other : own;
      ahead += is_new && (less(a, b) || (j < i && !less(b, a)));
    }
    rank += reduce_one_among<Reduction::sum, K::kThreads, 32>(ahead);
  }
  if (threadIdx.x % 32 == 0 && rank < k.count()) k.finish(row, rank, {i}, k.fetch(row, rank));
}

/// Applies updates to a result that already holds the data. Each block owns every `gridDim.x`-th
/// row and walks all the indices, so updates to one row keep their order without atomics.
template <class K>
KILN_INLINE void scatter(const K& k) {
  __shared__ Index updates[K::kThreads];
  __shared__ Index targets[K::kThreads];
  await_inputs();
  for (Index start = 0; start < k.updates(); start += K::kThreads) {
    const Index update = start + threadIdx.x;
    const Index row = update < k.updates() ? resolve_index(k.index(update)[0], k.rows()) : -1;
    const bool owned = row >= 0 && unsigned_mod(row, gridDim.x) == Index(blockIdx.x);
    Index count = 0;
    const Index place = scan_block<Reduction::sum, K::kThreads>(Index(owned), count) - 1;
    if (owned) {
      updates[place] = update;
      targets[place] = row;
    }
    __syncthreads();
    for (Index column = threadIdx.x; column < k.columns(); column += K::kThreads) {
      for (Index i = 0; i < count; ++i) {
        const Index position = targets[i] * k.columns() + column;
        store<1>(
            k.result(0), position,
            {combine<K::kKind>(load_one(k.result(0), position), k.update(updates[i], column)[0])});
      }
    }
  }
}

/// Greedy non-maximum suppression, with a block for each row of `order`.
template <class K>
KILN_INLINE void suppress(const K& k) {
  const Index row = blockIdx.x;
  bool* kept = k.result(row);
  await_inputs();
  for (Index i = threadIdx.x; i < k.length(); i += K::kThreads) {
    const i64 box = k.order(row, i)[0];
    kept[i] = box >= 0 && box < k.boxes();
  }
  const f32 threshold = k.threshold(0)[0];
  const auto box_at = [&](Index i) { return k.box(row, Index(k.order(row, i)[0]), 0); };
  const auto area = [](const Vec<f32, 4>& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  __syncthreads();
  for (Index i = 0; i < k.length(); ++i) {
    if (!kept[i]) continue;
    const Vec<f32, 4> winner = box_at(i);
    for (Index j = i + 1 + threadIdx.x; j < k.length(); j += K::kThreads) {
      if (!kept[j]) continue;
      const Vec<f32, 4> box = box_at(j);
      const f32 height = op::min(winner[2], box[2]) - op::max(winner[0], box[0]);
      const f32 width = op::min(winner[3], box[3]) - op::max(winner[1], box[1]);
      const f32 shared = height > 0 && width > 0 ? height * width : 0;
      if (shared / (area(winner) + area(box) - shared) > threshold) kept[j] = false;
    }
    __syncthreads();
  }
}

}  // namespace kiln
