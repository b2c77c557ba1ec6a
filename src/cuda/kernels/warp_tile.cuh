#pragma once

#include "kernel.cuh"

namespace kiln {

/// A warp's `kWarpM` x `kWarpN` results, of the tile that its block takes. It multiplies with
/// `mma.sync` if `kTensorCores`, and else with plain arithmetic in the same layout. A small tile
/// would keep few warps busy, so `kTeams` of them may share the depth of each stage.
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

  /// Where a column of `b` lies in a stage, after the rows of `a`. `mma` leaves a thread columns 2t
  /// and 2t + 1 of each eight, so the bits of `n` are shuffled such that those are eight
  /// neighbours.
  KILN_INLINE static int row_of_column(int n) {
    return n / 32 * 32 + n % 8 / 2 * 8 + n % 32 / 8 * 2 + n % 2;
  }

  KILN_INLINE void multiply(const Stored* stage) {
    constexpr int kDepth = K::kTileK / K::kTeams;
    const Stored* rows = stage + warp_top() * kPitch + team() * kDepth;
    const Stored* columns = stage + (K::kTileM + warp_left()) * kPitch + team() * kDepth;
    const int place = threadIdx.x % 32;
    if constexpr (K::kTensorCores) {
      // All else is a constant, which an instruction adds for free.
      rows += place % 16 * kPitch + place / 16 * kChunk;
      columns += (place / 16 * 8 + place % 8) * kPitch + place / 8 % 2 * kChunk;
      KILN_UNROLL for (int depth = 0; depth < kDepth; depth += 2 * kChunk) {
        u32 y[2 * kPanels][4];
        KILN_LANES(2 * kPanels) fragment(y[lane], columns + (lane * 16 * kPitch + depth));
        KILN_UNROLL for (int i = 0; i < kSlabs; ++i) {
          u32 x[4];
          fragment(x, rows + (i * 16 * kPitch + depth));
          KILN_UNROLL for (int j = 0; j < 4 * kPanels; ++j) {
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
      static_assert(kPanels == 1);
#pragma unroll 4
      for (int depth = 0; depth < kDepth; ++depth) {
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

  /// The whole block calls it.
  KILN_INLINE void finish(const K& k) {
    if constexpr (K::kTeams > 1) add_other_teams();
    if (team() > 0) return;
    constexpr int kWidth = K::kResultWidth;
    constexpr int kInPanel = 8 / kWidth;
    constexpr int kInRow = kPanels * kInPanel;
    constexpr int kCount = 2 * kSlabs * kInRow;
    const auto result = [&](int i) {
      Vec<T, kWidth> values;
      KILN_LANES(kWidth) {
        const int row = i / kInRow, column = i % kInRow * kWidth + lane;
        values[lane] = sums_[row / 2][column / 2][row % 2 * 2 + column % 2];
      }
      return values;
    };
    const auto row = [&](int i) -> Index {
      return top + warp_top() + i / kInRow * 8 + threadIdx.x % 32 / 4;
    };
    const auto column = [&](int i) -> Index {
      return left + warp_left() + i % kInRow / kInPanel * 32 + threadIdx.x % 4 * 8 +
             i % kInPanel * kWidth;
    };
    const auto fetch = [&](int i) {
      return k.fetch(batch, least(row(i), k.rows() - 1),
                     least(column(i), k.columns() - 1) / kWidth);
    };
    const auto store = [&](int i, const auto& values, const auto& side, Suspicion* suspicion) {
      if (row(i) < k.rows() && column(i) < k.columns())
        k.finish(batch, row(i), column(i) / kWidth, values, side, {suspicion});
    };
    // No load may pass a store, so those of several results come first.
    constexpr int kAtOnce = kCount < 4 ? kCount : 4;
    Suspicion suspicion;
    KILN_UNROLL for (int i = 0; i < kCount; i += kAtOnce) {
      typename K::Side sides[kAtOnce];
      KILN_LANES(kAtOnce) sides[lane] = fetch(i + lane);
      KILN_LANES(kAtOnce) store(i + lane, result(i + lane), sides[lane], &suspicion);
    }
    settle<kCount>(suspicion, result, [&](int i, const Vec<T, kWidth>& values) {
      store(i, values, fetch(i), nullptr);
    });
  }

 private:
  using Sum = Conditional<kBytes && !is_float<Element>, i32, T>;
  static constexpr int kSlabs = K::kWarpM / 16;
  static constexpr int kPanels = K::kWarpN / 32;
  static constexpr int kTeamSize = K::kThreads / K::kTeams;
  static constexpr int kWarpsAcross = K::kTileN / K::kWarpN;

  KILN_INLINE static int team() { return K::kTeams > 1 ? threadIdx.x / kTeamSize : 0; }
  KILN_INLINE static int in_team() { return K::kTeams > 1 ? threadIdx.x % kTeamSize : threadIdx.x; }
  KILN_INLINE static int warp_left() { return in_team() / 32 % kWarpsAcross * K::kWarpN; }
  KILN_INLINE static int warp_top() { return in_team() / 32 / kWarpsAcross * K::kWarpM; }

  /// To the first team's sums, through the memory of the stages.
  KILN_INLINE void add_other_teams() {
    constexpr int kCount = sizeof sums_ / sizeof(Sum);
    static_assert((K::kTeams - 1) * kTeamSize * sizeof sums_ <=
                  K::kStages * kStageSize * sizeof(Stored));
    const auto own = [&](int i) -> Sum& {
      return sums_[i / 4 / (4 * kPanels)][i / 4 % (4 * kPanels)][i % 4];
    };
    const auto shared = [](int from, int i) -> Sum& {
      return dynamic_shared<Sum>()[((from - 1) * kCount + i) * kTeamSize + in_team()];
    };
    __syncthreads();
    if (team() > 0) {
      KILN_LANES(kCount) shared(team(), lane) = own(lane);
    }
    __syncthreads();
    if (team() > 0) return;
    KILN_UNROLL for (int from = 1; from < K::kTeams; ++from) {
      KILN_LANES(kCount) own(lane) += shared(from, lane);
    }
  }

  KILN_INLINE static void fragment(u32 (&to)[4], const Stored* row) {
    ldmatrix_x4(to, row);
    if constexpr (is_same<Stored, f32>) {
      KILN_LANES(4) to[lane] = to_tf32(bitcast<f32, u32>(to[lane]));
    }
  }

  Sum sums_[kSlabs][4 * kPanels][4] = {};
};

}  // namespace kiln
