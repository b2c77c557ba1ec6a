#pragma once

// `tiled_matmul` for operands that lie in memory as they are multiplied, in aligned runs of 16
// bytes along the depth. `cp.async` keeps all but one of `kStages` stages on their way.

#include "warp_tile.cuh"

namespace kiln {

template <class K>
KILN_INLINE void pipelined_matmul(const K& k) {
  using Tile = WarpTile<K>;
  constexpr int kRuns = K::kTileK / Tile::kChunk;  // In a row of a stage.
  constexpr int kRowsAtOnce = K::kThreads / kRuns;
  static_assert(K::kTileM % kRowsAtOnce == 0 && K::kTileN % kRowsAtOnce == 0);
  Tile tile(k);
  const int run = threadIdx.x % kRuns;
  const Index turns = ceil_div(k.k_size(), K::kTileK);
  const auto stage = [](int number) {
    return dynamic_shared<typename Tile::Stored>() + number * Tile::kStageSize;
  };

  // Lines past the edge are zeros. Reading the last one again would queue at one slice of the L2.
  const auto copy_a = [&](Index turn, int into) {
    const Index step = turn * kRuns + run;
    KILN_UNROLL for (int first = 0; first < K::kTileM; first += kRowsAtOnce) {
      const int row = first + threadIdx.x / kRuns;
      const Index line = tile.top + row;
      const bool inside = line < k.rows() && step * Tile::kChunk < k.k_size();
      cp_async_16(stage(into) + row * Tile::kPitch + run * Tile::kChunk,
                  k.a(tile.batch, line, step), inside && k.has_a(tile.batch, line, step));
    }
  };
  const auto copy_b = [&](Index turn, int into) {
    const Index step = turn * kRuns + run;
    KILN_UNROLL for (int first = 0; first < K::kTileN; first += kRowsAtOnce) {
      const int column = first + threadIdx.x / kRuns;
      const Index line = tile.left + column;
      cp_async_16(stage(into) + Tile::row_of_column(column) * Tile::kPitch + run * Tile::kChunk,
                  k.b(tile.batch, line, step),
                  line < k.columns() && step * Tile::kChunk < k.k_size());
    }
  };

  if (!K::kFixedB) await_inputs();
  KILN_UNROLL for (int turn = 0; turn < K::kStages - 1; ++turn) {
    if (turn < turns) copy_b(turn, turn);
  }
  if (K::kFixedB) await_inputs();
  KILN_UNROLL for (int turn = 0; turn < K::kStages - 1; ++turn) {
    if (turn < turns) copy_a(turn, turn);
    cp_async_commit();
  }

  int current = 0;
  int spent = K::kStages - 1;
#pragma unroll 1
  for (Index turn = 0; turn < turns; ++turn) {
    // One barrier both publishes this stage and frees the one before.
    cp_async_wait<K::kStages - 2>();
    __syncthreads();
    if (const Index ahead = turn + K::kStages - 1; ahead < turns) {
      copy_a(ahead, spent);
      copy_b(ahead, spent);
    }
    cp_async_commit();
    tile.multiply(stage(current));
    spent = current;
    current = current + 1 == K::kStages ? 0 : current + 1;
  }
  tile.finish(k);
}

}  // namespace kiln
