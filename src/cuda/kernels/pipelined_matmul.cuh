#pragma once

// `tiled_matmul` for operands that lie in memory as they are multiplied, in aligned runs of 16
// bytes along the depth. `cp.async` keeps all but one of `kStages` stages on their way. A
// GPU without it (`kAsync`) holds the next stage in registers while it multiplies.

#include "warp_tile.cuh"

namespace kiln {

template <class K>
KILN_INLINE void pipelined_matmul(const K& k) {
  using Tile = WarpTile<K>;
  constexpr int kRuns = K::kTileK / Tile::kChunk;  // In a row of a stage.
  constexpr int kRowsAtOnce = K::kThreads / kRuns;
  static_assert(K::kTileM % kRowsAtOnce == 0 && K::kTileN % kRowsAtOnce == 0);
  constexpr int kCopiesA = K::kTileM / kRowsAtOnce;
  constexpr int kCopiesB = K::kTileN / kRowsAtOnce;
  Tile tile(k);
  const int run = threadIdx.x % kRuns;
  const Index turns = ceil_div(k.k_size(), K::kTileK);
  const int first_line = threadIdx.x / kRuns;
  const auto stage = [](int number) {
    return dynamic_shared<typename Tile::Stored>() + number * Tile::kStageSize;
  };

  // Lines past the edge are zeros. Reading the last one again would queue at one slice of the L2.
  const auto each_a = [&](Index turn, int into, auto copy) {
    const Index step = turn * kRuns + run;
    auto* const to = stage(into) + (first_line * Tile::kPitch + run * Tile::kChunk);
    KILN_UNROLL for (int i = 0; i < kCopiesA; ++i) {
      const Index line = tile.top + first_line + i * kRowsAtOnce;
      const bool inside = line < k.rows() && step * Tile::kChunk < k.k_size();
      copy(i, to + i * kRowsAtOnce * Tile::kPitch, k.a(tile.batch, line, step),
           inside && k.has_a(tile.batch, line, step));
    }
  };
  const auto each_b = [&](Index turn, int into, auto copy) {
    const Index step = turn * kRuns + run;
    auto* const to = stage(into) + ((K::kTileM + Tile::row_of_column(first_line)) * Tile::kPitch +
                                    run * Tile::kChunk);
    KILN_UNROLL for (int i = 0; i < kCopiesB; ++i) {
      const Index line = tile.left + first_line + i * kRowsAtOnce;
      copy(kCopiesA + i, to + Tile::row_of_column(i * kRowsAtOnce) * Tile::kPitch,
           k.b(tile.batch, line, step), line < k.columns() && step * Tile::kChunk < k.k_size());
    }
  };
  const auto start = [](int, void* to, const void* from, bool valid) {
    cp_async_16(to, from, valid);
  };
  using Chunk = Packed<u32, 4>;
  Chunk held[kCopiesA + kCopiesB];
  const auto hold = [&](int i, void*, const void* from, bool valid) {
    held[i] = load_packed<4>(static_cast<const u32*>(from), 0, valid);
  };
  const auto put = [&](int i, void* to, const void*, bool) { *static_cast<Chunk*>(to) = held[i]; };

  if (!K::kFixedB) await_inputs(k);
  KILN_UNROLL for (int turn = 0; turn < K::kStages - 1; ++turn) {
    if (turn < turns) each_b(turn, turn, start);
  }
  if (K::kFixedB) await_inputs(k);
  KILN_UNROLL for (int turn = 0; turn < K::kStages - 1; ++turn) {
    if (turn < turns) each_a(turn, turn, start);
    cp_async_commit();
  }

  int current = 0;
  int spent = K::kStages - 1;
#pragma unroll 1
  for (Index turn = 0; turn < turns; ++turn) {
    // Past the depth these copy zeros. A branch would keep them from mixing with the products.
    const auto each_ahead = [&](auto copy) {
      each_a(turn + K::kStages - 1, spent, copy);
      each_b(turn + K::kStages - 1, spent, copy);
    };
    // One barrier both publishes this stage and frees the one before.
    cp_async_wait<K::kStages - 2>();
    __syncthreads();
    if constexpr (K::kAsync) {
      each_ahead(start);
      cp_async_commit();
      tile.multiply(stage(current));
    } else {
      each_ahead(hold);
      tile.multiply(stage(current));
      each_ahead(put);
    }
    spent = current;
    current = current + 1 == K::kStages ? 0 : current + 1;
  }
  cp_async_wait<0>();
  tile.finish(k);
}

}  // namespace kiln
