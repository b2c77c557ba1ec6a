#pragma once

#include "kernel.cuh"

namespace kiln {

/// A warp's `kWarpM` x 32 results, of the tile that its block takes. It multiplies with `mma.sync`
/// if `kTensorCores`, and else with plain arithmetic in the same layout.
///
/// Operands lie in shared memory as rows of `kTileK` elements: those of `a`, then those of `b`.
template <class K>
class WarpTile {
 public:
  using Element = typename K::Element;
  static constexpr bool kBytes = K::kTensorCores && sizeof(Element) == 1;
  using T = Conditional<kBytes, f32, Compute<Element>>;  ///< Of the results.
  using Stored = Conditional<K::kTensorCores, Element, T>;
  static constexpr int kChunk = 16 / sizeof(Stored);
  static constexpr int kPitch = K::kTileK + kChunk;  // Spreads rows over the banks.
  static constexpr int kStageSize = (K::kTileM + K::kTileN) * kPitch;

  Index batch;
  Index left, top;  ///< Of the block's tile.

  KILN_INLINE explicit WarpTile(const K& k) : batch(block_in_turn(k)) {
    left = take_digit(batch, ceil_div(k.columns(), K::kTileN)) * K::kTileN;
    top = take_digit(batch, ceil_div(k.rows(), K::kTileM)) * K::kTileM;
  }

  /// Where a column of `b` lies in a stage. `mma` leaves a thread columns 2t and 2t + 1 of each
  /// eight, so they are shuffled such that those are eight neighbours.
  KILN_INLINE static int row_of_column(int n) {
    return K::kTileM + n / 32 * 32 + n % 8 / 2 * 8 + n % 32 / 8 * 2 + n % 2;
  }

  KILN_INLINE void multiply(const Stored* stage) {
    const Stored* rows = stage + warp_top() * kPitch;
    const Stored* columns = stage + (K::kTileM + warp_left()) * kPitch;
    const int place = threadIdx.x % 32;
    if constexpr (K::kTensorCores) {
      KILN_UNROLL for (int depth = 0; depth < K::kTileK; depth += 2 * kChunk) {
        u32 y[2][4];
        KILN_UNROLL for (int j = 0; j < 2; ++j) {
          fragment(y[j], columns + (j * 16 + place / 16 * 8 + place % 8) * kPitch + depth +
                             place / 8 % 2 * kChunk);
        }
        KILN_UNROLL for (int i = 0; i < kSlabs; ++i) {
          u32 x[4];
          fragment(x, rows + (i * 16 + place % 16) * kPitch + depth + place / 16 * kChunk);
          KILN_UNROLL for (int j = 0; j < 4; ++j) {
            const u32* pair = y[j / 2] + j % 2 * 2;
            if constexpr (kBytes) {
              mma_bytes<Element, typename K::ElementB>(sums_[i][j], x, pair[0], pair[1]);
            } else {
              mma<Stored>(sums_[i][j], x, pair[0], pair[1]);
            }
          }
        }
      }
    } else {
#pragma unroll 4
      for (int depth = 0; depth < K::kTileK; ++depth) {
        KILN_UNROLL for (int i = 0; i < 2 * kSlabs; ++i) {
          const T x = rows[(i * 8 + place / 4) * kPitch + depth];
          KILN_UNROLL for (int j = 0; j < 8; ++j) {
            T& sum = sums_[i / 2][j / 2][i % 2 * 2 + j % 2];
            sum = op::add(
                sum, op::mul(x, columns[(j / 2 * 8 + place % 4 * 2 + j % 2) * kPitch + depth]));
          }
        }
      }
    }
  }

  KILN_INLINE void finish(const K& k) const {
    constexpr int kWidth = K::kResultWidth;
    constexpr int kInRow = 8 / kWidth;
    const auto result = [&](int i) {
      Vec<T, kWidth> values;
      KILN_LANES(kWidth) {
        const int row = i / kInRow, column = i % kInRow * kWidth + lane;
        values[lane] = sums_[row / 2][column / 2][row % 2 * 2 + column % 2];
      }
      return values;
    };
    const auto store = [&](int i, const Vec<T, kWidth>& values, Suspicion* suspicion = nullptr) {
      const Index row = top + warp_top() + i / kInRow * 8 + threadIdx.x % 32 / 4;
      const Index column = left + warp_left() + threadIdx.x % 4 * 8 + i % kInRow * kWidth;
      if (row < k.rows() && column < k.columns())
        k.finish(batch, row, column / kWidth, values, k.fetch(batch, row, column / kWidth),
                 {suspicion});
    };
    Suspicion suspicion;
    KILN_LANES(2 * kSlabs * kInRow) store(lane, result(lane), &suspicion);
    settle<2 * kSlabs * kInRow>(suspicion, result, store);
  }

 private:
  static constexpr int kSlabs = K::kWarpM / 16;

  KILN_INLINE static int warp_left() { return threadIdx.x / 32 % (K::kTileN / 32) * 32; }
  KILN_INLINE static int warp_top() { return threadIdx.x / 32 / (K::kTileN / 32) * K::kWarpM; }

  KILN_INLINE static void fragment(u32 (&to)[4], const Stored* row) {
    ldmatrix_x4(to, row);
    if constexpr (is_same<Stored, f32>) {
      KILN_LANES(4) to[lane] = to_tf32(bitcast<f32, u32>(to[lane]));
    }
  }

  Conditional<kBytes && !is_float<Element>, i32, T> sums_[kSlabs][4][4] = {};
};

}  // namespace kiln
