#pragma once

// Greedy non-maximum suppression, in rounds that each take the boxes from `first()` up to `last()`
// of every row. One block settles those among themselves, and then the whole GPU strikes out the
// later boxes that they suppress. `kept` is the only state.

#include "kernel.cuh"

namespace kiln {

using Box = detail::Packet<f32, 4>;

template <class K>
KILN_INLINE Box box_at(const K& k, Index row, Index i, bool valid) {
  const Vec<f32, 4> box = k.box(row, valid ? Index(k.order(row, i)[0]) : 0, 0, valid);
  return {{box[0], box[1], box[2], box[3]}};
}

KILN_INLINE bool overlaps(Box a, Box b, f32 threshold) {
  const f32 height = op::min(a.v[2], b.v[2]) - op::max(a.v[0], b.v[0]);
  const f32 width = op::min(a.v[3], b.v[3]) - op::max(a.v[1], b.v[1]);
  const bool meet = (height > 0) & (width > 0);
  if (!meet & (threshold >= 0)) return false;
  const auto area = [](Box box) { return (box.v[2] - box.v[0]) * (box.v[3] - box.v[1]); };
  const f32 shared = meet ? height * width : 0;
  return shared / (area(a) + area(b) - shared) > threshold;
}

/// A box for each thread of the block, in shared memory, and by warps which of them are kept.
template <int Threads>
struct Winners {
  Box boxes[Threads];
  u32 kept[Threads / 32];

  /// The bits of `among` that stand for boxes of `warp` which `box` overlaps.
  KILN_INLINE u32 overlapped(int warp, u32 among, Box box, f32 threshold) const {
    u32 found = 0;
    if (among == 0) return found;
#pragma unroll 8
    for (int i = 0; i < 32; ++i) found |= u32(overlaps(boxes[warp * 32 + i], box, threshold)) << i;
    return found & among;
  }
};

/// Whether a box that is `alive` survives the settled boxes from `first` up to `last`. The whole
/// block calls it.
template <class K>
KILN_INLINE bool survives(const K& k, Winners<K::kThreads>& winners, Index row, Box box, bool alive,
                          Index first, Index last) {
  const f32 threshold = k.threshold(0)[0];
  for (; first < last && __syncthreads_or(alive); first += K::kThreads) {
    const Index i = first + threadIdx.x;
    const bool is_kept = i < last && k.kept(row)[i];
    winners.boxes[threadIdx.x] = box_at(k, row, i, is_kept);
    const u32 kept = __ballot_sync(~0u, is_kept);
    if (threadIdx.x % 32 == 0) winners.kept[threadIdx.x / 32] = kept;
    __syncthreads();
    for (int warp = 0; warp < K::kThreads / 32 && alive; ++warp)
      alive = winners.overlapped(warp, winners.kept[warp], box, threshold) == 0;
  }
  return alive;
}

/// A block for each row.
template <class K>
KILN_INLINE void settle_boxes(const K& k) {
  __shared__ Winners<K::kThreads> winners;
  const Index row = blockIdx.x;
  const int own_warp = threadIdx.x / 32;
  bool* kept = k.kept(row);
  await_inputs();
  const f32 threshold = k.threshold(0)[0];
  for (Index i = threadIdx.x; k.first() == 0 && i < k.length(); i += K::kThreads) {
    const i64 box = k.order(row, i)[0];
    kept[i] = box >= 0 && box < k.boxes();
  }
  for (Index start = k.first(); start < k.last(); start += K::kThreads) {
    const Index i = start + threadIdx.x;
    bool alive = i < k.last() && kept[i];
    const Box box = box_at(k, row, i, alive);
    alive = survives(k, winners, row, box, alive, k.first(), start);
    __syncthreads();
    winners.boxes[threadIdx.x] = box;
    const u32 earlier = __ballot_sync(~0u, alive) & ((1u << threadIdx.x % 32) - 1);
    __syncwarp();
    const u32 rivals = winners.overlapped(own_warp, earlier, box, threshold);
    for (int warp = 0; warp < K::kThreads / 32; ++warp) {
      if (warp == own_warp) {
        // Each vote gets at least one more lane right, and most often all of them.
        u32 guess, vote = __ballot_sync(~0u, alive);
        do {
          guess = vote;
          vote = __ballot_sync(~0u, alive && (rivals & guess) == 0);
        } while (vote != guess);
        alive = vote >> threadIdx.x % 32 & 1;
        if (threadIdx.x % 32 == 0) winners.kept[warp] = vote;
      }
      if (!__syncthreads_or(alive && own_warp > warp)) break;
      if (alive && own_warp > warp)
        alive = winners.overlapped(warp, winners.kept[warp], box, threshold) == 0;
    }
    if (i < k.last()) kept[i] = alive;
  }
}

/// A thread for each later box and each of `slices()` slices of the round's boxes.
template <class K>
KILN_INLINE void strike_boxes(const K& k) {
  __shared__ Winners<K::kThreads> winners;
  Index row = blockIdx.x;
  const Index slice = take_digit(row, k.slices());
  const Index tile = take_digit(row, ceil_div(k.length() - k.last(), K::kThreads));
  const Index i = k.last() + tile * K::kThreads + threadIdx.x;
  const Index size = ceil_div(k.last() - k.first(), k.slices());
  const Index first = k.first() + slice * size;
  await_inputs();
  // Another slice may strike the box out meanwhile, which changes only the work that is done.
  const bool alive = i < k.length() && k.kept(row)[i];
  const Box box = box_at(k, row, i, alive);
  if (survives(k, winners, row, box, alive, first, least(first + size, k.last())) != alive)
    k.kept(row)[i] = false;
}

}  // namespace kiln
