#pragma once

// Attention in one pass over the keys, with a running maximum and sum for each query. `pair` counts
// the pairs of a batch entry and a head.

#include "reduction.cuh"

namespace kiln {

/// What to subtract from scores whose maximum is `peak`, so that -inf gives 0 rather than NaN.
KILN_INLINE f32 finite_or_zero(f32 peak) { return peak == lowest<f32>() ? 0.f : peak; }

/// What to multiply a query's weighted values by.
template <class K>
KILN_INLINE f32 inverse_total(const K& k, f32 total) {
  return total == 0 && (K::kZeroMasked || k.keys() == 0) ? 0.f : 1.f / total;
}

/// The end of the keys that `query` sees.
template <class K>
KILN_INLINE Index visible_keys(const K& k, Index query) {
  return K::kCausal ? least(k.keys(), query + 1 + k.keys() - k.queries()) : k.keys();
}

/// The state of a warp's 16 queries in the tensor-core kernels. Scores and results are laid out as
/// `mma` leaves them: [j][2 r + e] is row 8 r + lane / 4, and column 8 j + 2 (lane % 4) + e.
template <class K>
class QuerySlab {
 public:
  using Scores = f32[K::kTileKeys / 8][4];
  static constexpr int kValueSteps = (K::kValueSize + 15) / 16;

  f32 results[2 * kValueSteps][4] = {};

  /// The mask of the tile of keys from `first`. `edge` says that some of them may be hidden.
  KILN_INLINE static void fetch_mask(const K& k, Index pair, Index top, Index first, bool edge,
                                     Scores& mask) {
    if constexpr (K::kMasked) {
      KILN_UNROLL for (int i = 0; i < K::kTileKeys / 2; ++i) {
        const Index key = edge ? least(key_at(first, i), k.keys() - 1) : key_at(first, i);
        const auto lanes =
            k.mask(pair, query_at(k, top, i / 2 % 2), unsigned_div(key, K::kMaskWidth));
        mask[i / 4][i % 4] = f32(lanes[i % K::kMaskWidth]);
      }
    }
  }

  /// Scales and masks a tile's scores, and rescales the results so far to the new maximum.
  KILN_INLINE void admit(const K& k, Index top, Index first, bool edge, const Scores& mask,
                         Scores& scores) {
    f32 peaks[2] = {peaks_[0], peaks_[1]};
    KILN_UNROLL for (int i = 0; i < K::kTileKeys / 2; ++i) {
      const int r = i / 2 % 2;
      f32& score = scores[i / 4][i % 4];
      if (!kFolded) score *= f32(K::kScale);
      if (K::kMasked) score += mask[i / 4][i % 4];
      if (edge && key_at(first, i) >= visible_keys(k, query_at(k, top, r))) score = lowest<f32>();
      peaks[r] = fmaxf(peaks[r], score);
    }
    KILN_UNROLL for (int r = 0; r < 2; ++r) {
      peaks[r] = fmaxf(peaks[r], shuffle_xor(peaks[r], 1));
      peaks[r] = fmaxf(peaks[r], shuffle_xor(peaks[r], 2));
      if (first > 0) {
        const f32 decay = fast::exp2((peaks_[r] - finite_or_zero(peaks[r])) * kExponent);
        totals_[r] *= decay;
        KILN_UNROLL for (int j = 0; j < 4 * kValueSteps; ++j) results[j / 2][2 * r + j % 2] *=
            decay;
      }
      peaks_[r] = peaks[r];
    }
  }

  /// The weights of the `step`-th 16 keys, as the left operand of a product.
  KILN_INLINE void weigh(const Scores& scores, int step, u32 (&weights)[4]) {
    KILN_UNROLL for (int i = 0; i < 4; ++i) {
      const f32 shift = finite_or_zero(peaks_[i % 2]);
      f32 two[2];
      KILN_LANES(2) {
        const f32 score = scores[2 * step + i / 2][i % 2 * 2 + lane];
        two[lane] = fast::exp2(kFolded ? score * kExponent - shift * kExponent
                                       : (score - shift) * kExponent);
      }
      totals_[i % 2] += two[0] + two[1];
      weights[i] = pack<typename K::Element>(two[0], two[1]);
    }
  }

  /// Four threads trade their pairs of features, so that each has eight for the epilogue.
  KILN_INLINE void finish(const K& k, Index pair, Index top) const {
    const int t = threadIdx.x % 4;
    const Index query = top + t % 2 * 8 + threadIdx.x % 32 / 4;
    f32 scales[2];
    KILN_LANES(2)
      scales[lane] =
          inverse_total(k, reduce_one_among<Reduction::sum, K::kThreads, 4>(totals_[lane]));
    KILN_UNROLL for (int step = 0; step < kValueSteps; ++step) {
      Packed<typename K::Element, 8> packed;
      u32(&x)[4] = packed.bits.v;
      KILN_LANES(4) {
        const f32* two = results[2 * step + lane / 2] + lane % 2 * 2;
        x[lane] = pack<typename K::Element>(two[0] * scales[lane % 2], two[1] * scales[lane % 2]);
      }
      KILN_UNROLL for (int bit = 1; bit <= 2; ++bit) {
        KILN_UNROLL for (int low = 0; low < 4; ++low) {
          if (low & bit) continue;
          const u32 received = shuffle_xor(t & bit ? x[low] : x[low + bit], bit);
          x[low] = t & bit ? received : x[low];
          x[low + bit] = t & bit ? x[low + bit] : received;
        }
      }
      const int part = 2 * step + t / 2;
      if (query < k.queries() && part < K::kValueSize / 8)
        k.finish(pair, query, part, unpacked(packed), k.fetch(pair, query, part));
    }
  }

 private:
  // A mask may hold the lowest float, which must not be scaled. Without one the scale is folded in.
  static constexpr bool kFolded = !K::kMasked && K::kScale > 0;
  static constexpr f32 kExponent = kFolded ? f32(K::kScale) * fast::kLog2E : fast::kLog2E;

  KILN_INLINE static Index query_at(const K& k, Index top, int r) {
    return least(top + 8 * r + threadIdx.x % 32 / 4, k.queries() - 1);
  }
  KILN_INLINE static Index key_at(Index first, int i) {
    return first + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
  }

  f32 peaks_[2] = {lowest<f32>(), lowest<f32>()};
  f32 totals_[2] = {};
};

}  // namespace kiln
