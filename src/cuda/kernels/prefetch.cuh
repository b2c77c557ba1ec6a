#pragma once

#include "kernel.cuh"

namespace kiln {

/// The grid has the L2 cache fetch a share of `size` bytes, in pieces that are evenly spread. So
/// the reader finds some there while it waits for others, and the memory stays busy.
KILN_INLINE void prefetch_spread(const void* start, i64 size, f32 share) {
  constexpr int kPiece = 4096;
  const int all = int(size / kPiece);
  const int pieces = int(fminf(share, 1.f) * f32(all));
  if (threadIdx.x % 32 != 0) return;
  const f32 step = f32(all) / f32(pieces);
#pragma unroll 1
  for (int i = threadIdx.x / 32 * gridDim.x + blockIdx.x; i < pieces;
       i += blockDim.x / 32 * gridDim.x)
    prefetch_range(static_cast<const u8*>(start) + i64{min(int(f32(i) * step), all - 1)} * kPiece,
                   kPiece);
}

}  // namespace kiln
