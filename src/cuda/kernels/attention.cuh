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

/// The end of the keys that `query` sees. Lengths are data, which a kernel must await.
template <class K>
KILN_INLINE Index visible_keys(const K& k, Index pair, Index query) {
  const Index end = K::kCausal ? least(k.keys(), query + 1 + k.keys() - k.queries()) : k.keys();
  if constexpr (K::kLengths) return op::min<Index>(end, k.length(pair, query)[0]);
  return end;
}

/// A mask this low takes the place of a score, which may be NaN. As `kHidingMask`.
KILN_INLINE f32 masked_score(f32 score, f32 mask) { return mask <= -1e30f ? mask : score + mask; }

/// The keys outside of which a query's weights are 0.
struct Span {
  Index begin, end;
  bool is_plain;  ///< Nothing is added to the scores inside.
  bool is_flat;   ///< If it is plain, all its scores count as equal.
};

template <class K>
KILN_INLINE Span span_of(const K& k, Index pair, Index query) {
  query = least(query, k.queries() - 1);
  const Span whole = {0, visible_keys(k, pair, query), !K::kMasked};
  if constexpr (K::kSpans) {
    if (!k.has_spans()) return whole;
    const Vec<f32, 4> row = k.span(pair, query, 0);
    // A row that a finite number hides all of attends to all keys.
    if (row[1] == lowest<f32>()) return {k.keys(), 0, true};
    if (row[1] < 0) return {0, whole.end, row[1] == row[3], true};
    const Span span = {Index(row[0]), least(Index(row[1]) + 1, whole.end),
                       row[2] == row[1] + 1 - row[0]};
    if (span.begin < span.end) return span;
  }
  return whole;
}

/// What some neighbouring queries see.
struct Reach {
  Span any;  ///< It is plain if all of theirs are.
  Index all_begin, all_end;
  Index scored_begin, scored_end;  ///< What any sees whose span is not flat.

  KILN_INLINE bool scores(Index first, Index end) const {
    return first < scored_end && end > scored_begin;
  }
  KILN_INLINE bool meets(Index first, Index end) const {
    return first < any.end && end > any.begin;
  }
  KILN_INLINE bool covers(Index first, Index end) const {
    return first >= all_begin && end <= all_end;
  }
};

/// Of `Count` queries from `top`. The whole warp calls it.
template <int Count, class K>
KILN_INLINE Reach reach_of(const K& k, Index pair, Index top) {
  if (top >= k.queries()) return {{0, 0, true}};
  if constexpr (!K::kSpans && !K::kLengths) {
    return {span_of(k, pair, top + Count - 1), 0, visible_keys(k, pair, top), 0, k.keys()};
  } else {
    Reach reach = {{k.keys(), 0, true}, 0, k.keys(), k.keys(), 0};
    const auto include = [&](const Reach& other) {
      reach = {{least(reach.any.begin, other.any.begin), greatest(reach.any.end, other.any.end),
                reach.any.is_plain && other.any.is_plain},
               greatest(reach.all_begin, other.all_begin),
               least(reach.all_end, other.all_end),
               least(reach.scored_begin, other.scored_begin),
               greatest(reach.scored_end, other.scored_end)};
    };
    KILN_UNROLL for (int i = 0; i < Count; i += 32) {
      const Span span = span_of(k, pair, top + least(i + threadIdx.x % 32, Count - 1));
      include(span.is_flat ? Reach{span, 0, 0, k.keys(), 0}
                           : Reach{span, span.begin, span.end, span.begin, span.end});
    }
    // The broadcast lets the compiler keep a result in a uniform register. `redux` would too, but
    // NVRTC 13.0 can give it another instruction's predicate.
    const auto first = [](Index key) {
      return shuffle(reduce_one_among<Reduction::min, K::kThreads, 32>(key), 0);
    };
    const auto last = [](Index key) {
      return shuffle(reduce_one_among<Reduction::max, K::kThreads, 32>(key), 0);
    };
    return {{first(reach.any.begin), last(reach.any.end), __all_sync(~0u, reach.any.is_plain) != 0},
            last(reach.all_begin),
            first(reach.all_end),
            first(reach.scored_begin),
            last(reach.scored_end)};
  }
}

template <bool Value>
struct Flag {
  static constexpr bool kValue = Value;
};

/// Calls `attend(Flag)`, which says whether the mask must be read.
template <class K, class Attend>
KILN_INLINE void with_or_without_mask(const Reach& reach, Attend attend) {
  if constexpr (K::kSpans) {
    if (reach.any.is_plain) return attend(Flag<false>());
  }
  attend(Flag<K::kMasked>());
}

/// Registers hold a *slice* of `kSliceSize` features of the results. Where there are more,
/// `kSlices` blocks in a row have the same queries, and each finds the scores for itself.
template <class K>
KILN_INLINE int first_feature() {
  return blockIdx.x % K::kSlices * K::kSliceSize;
}

/// The state of a warp's 16 queries in the tensor-core kernels. Scores and results are laid out as
/// `mma` leaves them: [j][2 r + e] is row 8 r + lane / 4, and column 8 j + 2 (lane % 4) + e. With
/// `kHasRuns`, column 8 j + c of each 32 is the key 4 c + j. A thread then has runs of eight keys,
/// and reads their mask with one load.
template <class K, bool Masked>
class QuerySlab {
 public:
  using Scores = f32[K::kTileKeys / 8][4];
  static constexpr int kValueSteps = (K::kSliceSize + 15) / 16;
  static constexpr int kFours = 2 * kValueSteps + 1;

  f32 results[2 * kValueSteps][4] = {};

  KILN_INLINE void start(const K& k, Index pair, Index top) {
    pair_ = pair;
    top_ = top;
    KILN_LANES(2) spans_[lane] = span_of(k, pair, query_at(k, lane));
  }

  /// The mask of the tile of keys from `first`. `edge` says that some may lie outside the spans.
  KILN_INLINE void fetch_mask(const K& k, Index first, bool edge, Scores& mask) const {
    if constexpr (Masked) {
      KILN_UNROLL for (int i = 0; i < K::kTileKeys / 2; ++i) {
        const Index query = query_at(k, i / 2 % 2);
        const int lane = (K::kHasRuns ? in_eight(i) : i) % K::kMaskWidth;
        const Index key = least(key_at(first, i) - lane, k.keys() - 1);
        // Told the parts of a key apart, the compiler sees which loads of a computed bias are one.
        const auto lanes = edge ? k.mask(pair_, query, unsigned_div(key, K::kMaskWidth))
                                : k.mask_in_tile(pair_, query, unsigned_div(first, K::kTileKeys),
                                                 eight_of(i), in_eight(i) / K::kMaskWidth);
        mask[i / 4][i % 4] = f32(lanes[lane]);
      }
    }
  }

  /// Scales and masks a tile's scores.
  KILN_INLINE void screen(Index first, bool edge, const Scores& mask, Scores& scores) const {
    if (K::kSpans && !Masked && edge && __any_sync(~0u, spans_[0].is_flat || spans_[1].is_flat)) {
      KILN_LANES(K::kTileKeys / 2) {
        if (spans_[lane / 2 % 2].is_flat) scores[lane / 4][lane % 4] = 0;
      }
    }
    KILN_UNROLL for (int i = 0; i < K::kTileKeys / 2; ++i) {
      const int r = i / 2 % 2;
      const Index key = key_at(first, i);
      f32& score = scores[i / 4][i % 4];
      if (!kFolded) score *= f32(K::kScale);
      if (Masked) score = masked_score(score, mask[i / 4][i % 4]);
      if (edge && (key >= spans_[r].end || (K::kSpans && key < spans_[r].begin)))
        score = lowest<f32>();
    }
  }

  /// Takes in their maximum, and gives what the results so far must decay by. A peak lags behind
  /// until a weight would pass 256, so that most tiles leave the results alone.
  KILN_INLINE Vec<f32, 2> raise_peaks(const Scores& scores) {
    Vec<f32, 2> peaks = {peaks_[0], peaks_[1]}, decays;
    KILN_LANES(K::kTileKeys / 2)
      peaks[lane / 2 % 2] = fmaxf(peaks[lane / 2 % 2], scores[lane / 4][lane % 4]);
    KILN_UNROLL for (int r = 0; r < 2; ++r) {
      peaks[r] = fmaxf(peaks[r], shuffle_xor(peaks[r], 1));
      peaks[r] = fmaxf(peaks[r], shuffle_xor(peaks[r], 2));
      const bool rises = peaks[r] > peaks_[r] + 8 / kExponent;
      decays[r] = rises ? fast::exp2((peaks_[r] - peaks[r]) * kExponent) : 1.f;
      totals_[r] *= decays[r];
      if (rises) peaks_[r] = peaks[r];
    }
    return decays;
  }

  KILN_INLINE void decay_results(const Vec<f32, 2>& decays) {
    if (!__any_sync(~0u, decays[0] != 1 || decays[1] != 1)) return;
    KILN_LANES(8 * kValueSteps) results[lane / 4][lane % 4] *= decays[lane / 2 % 2];
  }

  /// All three.
  KILN_INLINE void admit(Index first, bool edge, const Scores& mask, Scores& scores) {
    screen(first, edge, mask, scores);
    const Vec<f32, 2> decays = raise_peaks(scores);
    if (first > 0) decay_results(decays);
  }

  /// Turns the scores of the `step`-th 32 bytes of keys into weights.
  KILN_INLINE void exponentiate(Scores& scores, int step) {
    KILN_UNROLL for (int i = 0; i < 2 * kEights; ++i) {
      f32* two = scores[kEights * step + i / 2] + i % 2 * 2;
      KILN_LANES(2) two[lane] = weight(two[lane], i % 2);
      totals_[i % 2] += two[0] + two[1];
    }
  }

  /// Those as the left operand of a product. For TF32 the keys are in the order 0, 2, 4, 6, 1, 3,
  /// 5, 7, which spares moving them between threads.
  KILN_INLINE static void arrange(const Scores& scores, int step, u32 (&weights)[4]) {
    KILN_UNROLL for (int i = 0; i < 4; ++i) {
      if constexpr (is_half<typename K::Element>) {
        const f32* two = scores[2 * step + i / 2] + i % 2 * 2;
        weights[i] = pack<typename K::Element>(two[0], two[1]);
      } else {
        weights[i] = to_tf32(scores[step][i % 2 * 2 + i / 2]);
      }
    }
  }

  KILN_INLINE void weigh(Scores& scores, int step, u32 (&weights)[4]) {
    exponentiate(scores, step);
    arrange(scores, step, weights);
  }

  /// In place of `admit` and `weigh`, for a tile that only queries with flat spans see.
  KILN_INLINE void weigh_flat(Index first, int step, u32 (&weights)[4]) {
    Scores scores;
    KILN_UNROLL for (int i = 4 * kEights * step; i < 4 * kEights * (step + 1); ++i) {
      const int r = i / 2 % 2;
      if (spans_[r].is_flat) peaks_[r] = 0;
      totals_[r] += scores[i / 4][i % 4] = spans_[r].is_flat && key_at(first, i) < spans_[r].end;
    }
    arrange(scores, step, weights);
  }

  /// Leaves what the queries have drawn from some keys as `kFours` runs of four, `pitch` apart.
  KILN_INLINE void save(f32* to, int pitch) const {
    store<4>(to, 0, Vec<f32, 4>{peaks_[0], peaks_[1], totals_[0], totals_[1]});
    KILN_UNROLL for (int j = 0; j + 1 < kFours; ++j) {
      const f32(&x)[4] = results[j];
      store<4>(to, (j + 1) * pitch, Vec<f32, 4>{x[0], x[1], x[2], x[3]});
    }
  }

  /// Adds what the same queries have drawn from other keys, and saved.
  KILN_INLINE void merge(const f32* from, int pitch) {
    const Vec<f32, 4> other = load<4>(from, 0);
    f32 own_decay[2], other_decay[2];
    KILN_UNROLL for (int r = 0; r < 2; ++r) {
      const f32 peak = fmaxf(peaks_[r], other[r]);
      own_decay[r] = fast::exp2((peaks_[r] - finite_or_zero(peak)) * kExponent);
      other_decay[r] = fast::exp2((other[r] - finite_or_zero(peak)) * kExponent);
      totals_[r] = totals_[r] * own_decay[r] + other[2 + r] * other_decay[r];
      peaks_[r] = peak;
    }
    KILN_UNROLL for (int j = 0; j + 1 < kFours; ++j) {
      const Vec<f32, 4> x = load<4>(from, (j + 1) * pitch);
      KILN_LANES(4)
        results[j][lane] = results[j][lane] * own_decay[lane / 2] + x[lane] * other_decay[lane / 2];
    }
  }

  KILN_INLINE void finish(const K& k) const {
    f32 scales[2];
    KILN_LANES(2)
      scales[lane] =
          inverse_total(k, reduce_one_among<Reduction::sum, K::kThreads, 4>(totals_[lane]));
    if constexpr (is_half<typename K::Element>) {
      finish_in_eights(k, scales);
    } else {
      KILN_UNROLL for (int i = 0; i < K::kSliceSize / 4; ++i) {
        const Index query = top_ + i % 2 * 8 + threadIdx.x % 32 / 4;
        const int part = first_feature<K>() / 2 + i / 2 * 4 + threadIdx.x % 4;
        Vec<f32, 2> two;
        KILN_LANES(2) two[lane] = results[i / 2][i % 2 * 2 + lane] * scales[i % 2];
        if (query < k.queries() && part < K::kValueSize / 2)
          k.finish(pair_, query, part, two, k.fetch(pair_, query, part));
      }
    }
  }

 private:
  static constexpr int kEights = is_half<typename K::Element> ? 2 : 1;  ///< Of keys, in a step.
  // A mask may hold the lowest float, which must not be scaled. Without one the scale is folded in.
  static constexpr bool kFolded = !Masked && K::kScale > 0;
  static constexpr f32 kExponent = kFolded ? f32(K::kScale) * fast::kLog2E : fast::kLog2E;

  KILN_INLINE f32 weight(f32 score, int r) const {
    const f32 shift = finite_or_zero(peaks_[r]);
    return fast::exp2(kFolded ? score * kExponent - shift * kExponent
                              : (score - shift) * kExponent);
  }

  /// Four threads trade their pairs of features, so that each has eight for the epilogue.
  KILN_INLINE void finish_in_eights(const K& k, const f32 (&scales)[2]) const {
    const int t = threadIdx.x % 4;
    const Index query = top_ + t % 2 * 8 + threadIdx.x % 32 / 4;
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
      const int part = first_feature<K>() / 8 + 2 * step + t / 2;
      if (query < k.queries() && part < K::kValueSize / 8)
        k.finish(pair_, query, part, unpacked(packed), k.fetch(pair_, query, part));
    }
  }

  KILN_INLINE Index query_at(const K& k, int r) const {
    return least(top_ + 8 * r + threadIdx.x % 32 / 4, k.queries() - 1);
  }
  /// Which eight of a tile's keys a thread's `i`-th score is among, and its place there.
  KILN_INLINE static u32 eight_of(int i) {
    return K::kHasRuns ? i / 16 * 4 + threadIdx.x % 4 : i / 4;
  }
  KILN_INLINE static u32 in_eight(int i) {
    return K::kHasRuns ? i % 2 * 4 + i / 4 % 4 : threadIdx.x % 4 * 2 + i % 2;
  }
  KILN_INLINE static Index key_at(Index first, int i) {
    return first + 8 * eight_of(i) + in_eight(i);
  }

  Index pair_, top_;
  Span spans_[2];
  f32 peaks_[2] = {lowest<f32>(), lowest<f32>()};
  f32 totals_[2] = {};
};

}  // namespace kiln
