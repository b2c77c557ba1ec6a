#pragma once

// The matrix product for every GPU and element type, and through its readers every convolution.
// It multiplies with `mma.sync` if `kTensorCores`, and else with plain arithmetic in the same
// layout.

#include "kernel.cuh"

namespace kiln {

/// A tile of an operand on its way from the reader, through registers, to shared memory, where it
/// lies as `Rows` rows of `kTileK` elements. Neighbouring threads read along the depth, or along
/// the rows if that is how the operand lies in memory.
template <class K, int Rows, int Width, bool AlongDepth>
struct OperandTile {
  using Stored = Conditional<K::kTensorCores, typename K::Element, Compute<typename K::Element>>;
  static constexpr int kVectors = K::kTileK / Width;
  static constexpr int kCount = (Rows * kVectors + K::kThreads - 1) / K::kThreads;
  static constexpr int kPitch = K::kTileK + 16 / sizeof(Stored);  // Spreads rows over the banks.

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
  KILN_INLINE void put(Stored* tile, Place place) {
    each([&](auto& value, int row, int vector) {
      if constexpr (K::kTensorCores && is_same<Stored, f32>) {
        KILN_LANES(Width) value[lane] = bitcast<f32, u32>(to_tf32(value[lane]));
      }
      store<Width>(tile, place(row) * kPitch + vector * Width, value);
    });
  }
};

/// Each warp takes `kWarpM` x 32 results. `mma` leaves a thread columns 2t and 2t + 1 of each
/// eight, so the columns of `b` are shuffled in shared memory such that those are eight neighbours.
template <class K>
KILN_INLINE void tiled_matmul(const K& k) {
  using T = Compute<typename K::Element>;
  using TileA = OperandTile<K, K::kTileM, K::kWidthA, K::kDepthInnermostA>;
  using TileB = OperandTile<K, K::kTileN, K::kWidthB, K::kDepthInnermostB>;
  using Stored = typename TileA::Stored;
  constexpr int kPitch = TileA::kPitch;
  constexpr int kSlabs = K::kWarpM / 16;

  Index batch = blockIdx.x;
  const Index left = take_digit(batch, ceil_div(k.columns(), K::kTileN)) * K::kTileN;
  const Index top = take_digit(batch, ceil_div(k.rows(), K::kTileM)) * K::kTileM;
  const int warp_left = threadIdx.x / 32 % (K::kTileN / 32) * 32;
  const int warp_top = threadIdx.x / 32 / (K::kTileN / 32) * K::kWarpM;
  const int place = threadIdx.x % 32;

  TileA a;
  TileB b;
  const auto load_tiles = [&](Index start) {
    a.each([&](auto& value, int row, int vector) {
      const Index step = start / K::kWidthA + vector;
      value = k.a(batch, least(top + row, k.rows() - 1), step, step * K::kWidthA < k.depth());
    });
    b.each([&](auto& value, int column, int vector) {
      const Index step = start / K::kWidthB + vector;
      value =
          k.b(batch, least(left + column, k.columns() - 1), step, step * K::kWidthB < k.depth());
    });
  };

  T sums[kSlabs][4][4] = {};
  const auto multiply = [&](const Stored* rows, const Stored* columns) {
    if constexpr (K::kTensorCores) {
      constexpr int kChunk = 16 / sizeof(Stored);
      KILN_UNROLL for (int depth = 0; depth < K::kTileK; depth += 2 * kChunk) {
        u32 y[2][4];
        KILN_UNROLL for (int j = 0; j < 2; ++j) {
          ldmatrix_x4(y[j], columns + (j * 16 + place / 16 * 8 + place % 8) * kPitch + depth +
                                place / 8 % 2 * kChunk);
        }
        KILN_UNROLL for (int i = 0; i < kSlabs; ++i) {
          u32 x[4];
          ldmatrix_x4(x, rows + (i * 16 + place % 16) * kPitch + depth + place / 16 * kChunk);
          KILN_UNROLL for (int j = 0; j < 4; ++j)
              mma<Stored>(sums[i][j], x, y[j / 2][j % 2 * 2], y[j / 2][j % 2 * 2 + 1]);
        }
      }
    } else {
#pragma unroll 4
      for (int depth = 0; depth < K::kTileK; ++depth) {
        KILN_UNROLL for (int i = 0; i < 2 * kSlabs; ++i) {
          const T x = rows[(i * 8 + place / 4) * kPitch + depth];
          KILN_UNROLL for (int j = 0; j < 8; ++j) {
            T& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
            sum = op::add(
                sum, op::mul(x, columns[(j / 2 * 8 + place % 4 * 2 + j % 2) * kPitch + depth]));
          }
        }
      }
    }
  };

  await_inputs();
  load_tiles(0);
  for (Index start = 0; start < k.depth(); start += K::kTileK) {
    // With two stages, one barrier both publishes this tile and protects the one before.
    Stored* rows =
        dynamic_shared<Stored>() + start / K::kTileK % 2 * (K::kTileM + K::kTileN) * kPitch;
    Stored* columns = rows + K::kTileM * kPitch;
    a.put(rows, [](int row) { return row; });
    b.put(columns, [](int n) { return n / 32 * 32 + n % 8 / 2 * 8 + n % 32 / 8 * 2 + n % 2; });
    __syncthreads();
    if (start + K::kTileK < k.depth()) load_tiles(start + K::kTileK);
    multiply(rows + warp_top * kPitch, columns + warp_left * kPitch);
  }

  constexpr int kWidth = K::kResultWidth;
  KILN_UNROLL for (int i = 0; i < 2 * kSlabs; ++i) {
    const Index row = top + warp_top + i * 8 + place / 4;
    KILN_UNROLL for (int first = 0; first < 8; first += kWidth) {
      const Index column = left + warp_left + place % 4 * 8 + first;
      Vec<T, kWidth> values;
      KILN_LANES(kWidth)
        values[lane] = sums[i / 2][(first + lane) / 2][i % 2 * 2 + (first + lane) % 2];
      if (row < k.rows() && column < k.columns()) {
        k.finish(batch, row, column / kWidth, values, k.fetch(batch, row, column / kWidth));
      }
    }
  }
}

}  // namespace kiln
