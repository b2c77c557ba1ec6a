#pragma once

// The matrix product for every GPU and element type, and through its readers every convolution.

#include "warp_tile.cuh"

namespace kiln {

/// A tile of an operand on its way from the reader, through registers, to shared memory.
/// Neighbouring threads read along the depth, or along the rows if that is how the operand lies in
/// memory.
template <class K, int Rows, int Width, bool AlongDepth>
struct OperandTile {
  static constexpr int kVectors = K::kTileK / Width;
  static constexpr int kCount = (Rows * kVectors + K::kThreads - 1) / K::kThreads;

  Vec<Compute<typename K::Element>, Width> values[kCount];

  template <class Visit>
  KILN_INLINE void each(Visit visit) {
    KILN_UNROLL for (int i = 0; i < kCount; ++i) {
      const int slot = i * K::kThreads + threadIdx.x;
      if (Rows * kVectors % K::kThreads != 0 && slot >= Rows * kVectors) continue;
      visit(values[i], AlongDepth ? slot / kVectors : slot % Rows,
            AlongDepth ? slot % kVectors : slot / Rows);
    }
  }

  template <class Place>
  KILN_INLINE void put(typename WarpTile<K>::Stored* stage, Place place) {
    each([&](auto& value, int row, int vector) {
      store<Width>(stage, place(row) * WarpTile<K>::kPitch + vector * Width, value);
    });
  }
};

template <class K>
KILN_INLINE void tiled_matmul(const K& k) {
  using Tile = WarpTile<K>;
  Tile tile(k);
  OperandTile<K, K::kTileM, K::kWidthA, K::kKInnermostA> a;
  OperandTile<K, K::kTileN, K::kWidthB, K::kKInnermostB> b;
  const auto load_tiles = [&](Index start) {
    a.each([&](auto& value, int row, int vector) {
      const Index step = start / K::kWidthA + vector;
      value = k.a(tile.batch, least(tile.top + row, k.rows() - 1), step,
                  step * K::kWidthA < k.k_size());
    });
    b.each([&](auto& value, int column, int vector) {
      const Index step = start / K::kWidthB + vector;
      value = k.b(tile.batch, least(tile.left + column, k.columns() - 1), step,
                  step * K::kWidthB < k.k_size());
    });
  };

  await_inputs(k);
  load_tiles(0);
  for (Index start = 0; start < k.k_size(); start += K::kTileK) {
    // With two stages, one barrier both publishes this tile and protects the one before.
    auto* stage =
        dynamic_shared<typename Tile::Stored>() + start / K::kTileK % 2 * Tile::kStageSize;
    a.put(stage, [](int row) { return row; });
    b.put(stage, [](int column) { return K::kTileM + Tile::row_of_column(column); });
    __syncthreads();
    if (start + K::kTileK < k.k_size()) load_tiles(start + K::kTileK);
    tile.multiply(stage);
  }
  tile.finish(k);
}

}  // namespace kiln
