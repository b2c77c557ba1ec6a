#pragma once

// A norm between two products, without a launch of its own. The first product stores the moments of
// each 32 columns of a row beside them. The second multiplies the rows as they are, since
//
//   normalize(x) w = (x w - mean * column_sums(w)) / deviation.
//
// The products are exact and their sums are float32, so what the subtraction cancels is less than
// the rounding of x to a half type has already lost. A constant row gives exact zeros.

#include "hopper.cuh"
#include "reduction.cuh"

namespace kiln {

/// Stores the mean and the sum of squared deviations of the 32 columns that four threads have just
/// stored. The whole warp calls it.
template <class K>
KILN_INLINE void store_moments(const K& k, Index row, Index column, const Vec<f32, 8>& unrounded,
                               bool exists) {
  const Vec<f32, 8> x = unpacked(packed<typename K::Measured>(unrounded));
  const auto total = [&](auto term) {
    f32 halves[2] = {term(x[0]), term(x[1])};
    KILN_LANES(6) halves[lane % 2] += term(x[lane + 2]);
    return reduce_one_among<Reduction::sum, K::kThreads, 4>(halves[0] + halves[1]);
  };
  const f32 mean = K::kMeasuresMean ? total([](f32 each) { return each; }) / 32 : 0.f;
  const f32 squares = total([=](f32 each) { return (each - mean) * (each - mean); });
  if (exists && threadIdx.x % 4 == 0)
    store<2>(k.own_moments(row, unsigned_div(column, 32)), 0, Vec<f32, 2>{mean, squares});
}

/// What the second product needs for one tile, in shared memory. `Helpers` threads, the last of the
/// block, fill it while the `TeamWarps` warps multiply.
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
    empty_.wait(parity ^ 1);
#pragma unroll 1
    for (int row = helper(); row < K::kTileM; row += Helpers)
      store<2>(rows_, 2 * row, statistics<Abreast>(k, least(top + row, k.rows() - 1)));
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
  KILN_INLINE static int helper() { return threadIdx.x - (K::kThreads - Helpers); }

  KILN_INLINE static void signal(Barrier barrier) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) barrier.arrive();
  }

  /// A row's mean, and the inverse of its deviation. Means count from the first, so that their
  /// squares do not cancel.
  template <int Abreast>
  KILN_INLINE static Vec<f32, 2> statistics(const K& k, Index row) {
    constexpr int kParts = K::kChannels / 32;
    f32 pivot = 0, offsets = 0, squares = 0;
#pragma unroll Abreast
    for (int part = 0; part < kParts; ++part) {
      const Vec<f32, 2> moments = load<2>(k.moments(), 2 * (part * k.rows() + row));
      if (part == 0) pivot = moments[0];
      const f32 offset = moments[0] - pivot;
      offsets += offset;
      squares += moments[1] * (1.f / 32) + offset * offset;
    }
    const f32 offset = offsets * (1.f / kParts);
    const f32 variance = squares * (1.f / kParts) - offset * offset;
    const f32 scale = rsqrtf(variance + f32(K::kEpsilon));
    return {pivot + offset, K::kCenter && variance == 0 ? 0 * scale : scale};
  }

  f32* rows_;
  f32* columns_;
  Barrier full_, empty_;
};

}  // namespace kiln
