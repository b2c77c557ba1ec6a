#pragma once

// A norm between two products, without a launch of its own. The first product stores the moments of
// each part of a row beside them. The second multiplies the rows as they are, since
//
//   normalize(x) w = (x w - mean * column_sums(w)) / deviation.
//
// The products are exact and their sums are float32, so what the subtraction cancels is less than
// the rounding of x to a half type has already lost. A constant row gives exact zeros.
//
// A part is as wide as a tile of the first product, or has 32 columns if that splits its depth. It
// leaves the width for the second in a word before the moments.
//
// A norm that is the next residual too is computed again by the product that adds it, from the
// statistics that the second leaves. For any other later layer the second stores it.

#include "hopper.cuh"
#include "reduction.cuh"

namespace kiln {

/// The mean and the sum of squared deviations of `Width` columns of a row, which four threads store
/// 32 at a time. The whole warp calls it.
template <class K, int Width>
class PartMoments {
 public:
  /// `place` counts the calls for one part, from 0. The last stores its moments.
  KILN_INLINE void see(const K& k, int place, Index row, Index column, const Vec<f32, 8>& unrounded,
                       bool has_row, bool has_column) {
    const Vec<f32, 8> x = unpacked(packed<typename K::Measured>(unrounded));
    if (place == 0) {
      pivot_ = K::kMeasuresMean ? shuffle(x[0], threadIdx.x % 32 / 4 * 4) : 0.f;
      sums_ = {};
    }
    KILN_LANES(8) {
      const f32 offset = has_column ? x[lane] - pivot_ : 0.f;
      if (K::kMeasuresMean) sums_[0] += offset;
      sums_[1] += offset * offset;
    }
    if (place == Width / 32 - 1) put(k, row, unsigned_div(column, Width), has_row);
  }

 private:
  KILN_INLINE void put(const K& k, Index row, Index part, bool has_row) const {
    const auto total = [](f32 x) { return reduce_one_among<Reduction::sum, K::kThreads, 4>(x); };
    const f32 offsets = K::kMeasuresMean ? total(sums_[0]) : 0.f;
    const f32 squares = total(sums_[1]);
    const int last = k.columns() % Width;
    const f32 offset =
        offsets * (last != 0 && part == k.columns() / Width ? 1.f / last : 1.f / Width);
    if (!has_row || part * Width >= k.columns() || threadIdx.x % 4 != 0) return;
    store<2>(k.own_moments(row, part), 0, Vec<f32, 2>{pivot_ + offset, squares - offsets * offset});
    if (row == 0 && part == 0) *k.own_part_width() = Width;
  }

  f32 pivot_;  ///< One of the values, so that the squares do not cancel.
  Vec<f32, 2> sums_;
};

/// What the second product needs for one tile, in shared memory. `Helpers` threads, the last of the
/// block, fill it while the `TeamWarps` warps multiply. Each team has one.
template <class K, int Helpers, int TeamWarps>
class NormTable {
 public:
  static constexpr int kSize = 8 * K::kTileM + 4 * K::kTileN;

  KILN_INLINE NormTable(int offset, Barrier full, Barrier empty)
      : rows_(reinterpret_cast<f32*>(dynamic_shared() + offset)),
        columns_(rows_ + 2 * K::kTileM),
        full_(full),
        empty_(empty) {}

  KILN_INLINE void init() const {
    full_.init(Helpers / 32);
    empty_.init(Helpers / 32 + TeamWarps);
  }

  /// `Abreast` loads are in flight, each in two registers.
  template <int Abreast>
  KILN_INLINE void fill(const K& k, int top, int left, u32 parity) const {
    constexpr int kEach = (K::kTileN + Helpers - 1) / Helpers;
    f32 sums[kEach] = {};
    if constexpr (K::kCenter)
      KILN_LANES(kEach)
        sums[lane] = k.column_sums()[least(left + lane * Helpers + helper(), k.columns() - 1)];
    await_inputs(k);
    // While tactics are timed, a reference that measures nothing may have been the first product.
    const int width = least(greatest(int(*k.part_width()), 32), 256);
    const auto wholes = gather<Abreast / kRowsEach>(k, top, width);
    empty_.wait(parity ^ 1);
    KILN_LANES(kRowsEach) {
      const int row = lane * Helpers + helper();
      if (row >= K::kTileM) break;
      const Vec<f32, 2> norm = wholes[lane].norm();
      store<2>(rows_, 2 * row, norm);
      if constexpr (K::kStoresStatistics) {
        if (left == 0 && top + row < k.rows()) store<2>(k.statistics(), 2 * (top + row), norm);
      }
    }
    KILN_LANES(kEach) {
      if (lane * Helpers + helper() < K::kTileN) columns_[lane * Helpers + helper()] = sums[lane];
    }
    signal(full_);
  }

  /// For later layers, the helpers store the norm of every `shares`-th row, from `share` on.
  KILN_INLINE void store_norm(const K& k, int top, int share, int shares) const {
    constexpr int kVectors = K::kChannels / 8;
    const int rows = least(K::kTileM, k.rows() - top);
#pragma unroll 1
    for (int row = share + helper() / 32 * shares; row < rows; row += Helpers / 32 * shares) {
      const Vec<f32, 2> norm = load<2>(rows_, 2 * row);
      const Index start = Index(top + row) * K::kChannels;
#pragma unroll 1
      for (int first = threadIdx.x % 32; first < kVectors; first += 3 * 32) {
        Packed<typename K::Element, 8> held[3];
        KILN_LANES(3)
          held[lane] = load_packed<8>(k.norm_input(), start + 8 * (first + 32 * lane),
                                      first + 32 * lane < kVectors);
        KILN_UNROLL for (int i = 0; i < 3; ++i) {
          Vec<f32, 8> x = unpacked(held[i]);
          KILN_LANES(8) x[lane] = (x[lane] - norm[0]) * norm[1];
          if (first + 32 * i < kVectors) store<8>(k.norm_result(), start + 8 * (first + 32 * i), x);
        }
      }
    }
  }

  KILN_INLINE void await(u32 parity) const { full_.wait(parity); }
  KILN_INLINE void release() const { signal(empty_); }

  /// Of eight sums, from `column` of the tile on.
  KILN_INLINE Vec<f32, 8> normalized(int row, int column, Vec<f32, 8> x) const {
    const Vec<f32, 2> norm = load<2>(rows_, 2 * row);
    if constexpr (K::kCenter) {
      const Vec<f32, 4> sums[2] = {load<4>(columns_, column), load<4>(columns_, column + 4)};
      KILN_LANES(8) x[lane] -= norm[0] * sums[lane / 4][lane % 4];
    }
    KILN_LANES(8) x[lane] *= norm[1];
    return x;
  }

 private:
  static constexpr int kRowsEach = K::kNormalizes ? (K::kTileM + Helpers - 1) / Helpers : 1;

  KILN_INLINE static int helper() { return threadIdx.x - (K::kThreads - Helpers); }

  KILN_INLINE static void signal(Barrier barrier) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) barrier.arrive();
  }

  /// Joins the moments of a row's parts. Means count from the first, so that their squares do not
  /// cancel.
  struct Whole {
    f32 pivot = 0, offsets = 0, squares = 0;

    KILN_INLINE void add(const Vec<f32, 2>& moments, int count, bool is_first) {
      if (is_first) pivot = moments[0];
      const f32 offset = moments[0] - pivot;
      offsets += count * offset;
      squares += moments[1] + count * offset * offset;
    }

    /// The mean, and the inverse of the deviation.
    KILN_INLINE Vec<f32, 2> norm() const {
      const f32 offset = offsets * (1.f / K::kChannels);
      const f32 variance = squares * (1.f / K::kChannels) - offset * offset;
      const f32 scale = rsqrtf(variance + f32(K::kEpsilon));
      return {pivot + offset, K::kCenter && variance == 0 ? 0 * scale : scale};
    }
  };

  /// Of this thread's rows, from `Parts` parts of each at a time.
  template <int Parts>
  KILN_INLINE static Vec<Whole, kRowsEach> gather(const K& k, int top, int width) {
    Vec<Whole, kRowsEach> rows;
#pragma unroll 1
    for (int first = 0; first * width < K::kChannels; first += Parts) {
      const auto count = [&](int i) { return least(K::kChannels - (first + i) * width, width); };
      Packed<f32, 2> held[Parts][kRowsEach];
      KILN_UNROLL for (int i = 0; i < Parts; ++i) {
        KILN_LANES(kRowsEach) {
          const int row = lane * Helpers + helper();
          held[i][lane] = load_packed<2>(k.moments(), 2 * ((first + i) * k.rows() + top + row),
                                         count(i) > 0 && row < K::kTileM && top + row < k.rows());
        }
      }
      KILN_UNROLL for (int i = 0; i < Parts; ++i) {
        if (count(i) <= 0) break;
        KILN_LANES(kRowsEach) rows[lane].add(unpacked(held[i][lane]), count(i), first + i == 0);
      }
    }
    return rows;
  }

  f32* rows_;
  f32* columns_;
  Barrier full_, empty_;
};

}  // namespace kiln
