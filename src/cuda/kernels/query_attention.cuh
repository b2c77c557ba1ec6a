#pragma once

// Attention for decoding, where the time goes into moving the keys and values. If they are a cache
// with a new entry appended, the kernel stores the longer cache as it reads it.

#include "attention.cuh"

namespace kiln {

/// What a query has drawn from some of the keys, for eight features.
struct Attended {
  f32 peak;
  Vec<f32, 9> sums;  ///< The weighted values, then the weights.

  KILN_INLINE void raise_peak(f32 higher) {
    const f32 decay = fast::exp(peak - finite_or_zero(higher));
    KILN_LANES(9) sums[lane] *= decay;
    peak = higher;
  }
};

/// A block's share of one query. A team of `kTeam` threads, eight features each, takes `kBatch`
/// keys at a time.
template <class K>
class Query {
 public:
  static constexpr int kParts = K::kValueSize / 8;

  KILN_INLINE explicit Query(const K& k) : k_(k), pair_(blockIdx.x / K::kSplits) {
    query_ = take_digit(pair_, k.queries());
    const Index visible = greatest(visible_keys(k, query_), 0);
    const Index share = ceil_div(visible, K::kSplits);
    begin_ = Index(blockIdx.x % K::kSplits) * share;
    end_ = least(begin_ + share, visible);
  }

  /// The first `kParts` threads get the result.
  KILN_INLINE Attended attend() {
    if constexpr (K::kHasOldKeys) load(begin_, least(end_, k_.old_keys()));
    side_ = await_and_fetch(k_, pair_, query_, least(part_, kParts - 1));
    const Vec<f32, 8> q = k_.q(pair_, query_, part_, part_ < K::kHeadSize / 8);

    Attended all = {lowest<f32>(), {}};
    for (Index start = begin_; start < end_; start += kTeams * K::kBatch) {
      const Index last = least(key_at(start, K::kBatch - 1), end_ - 1);
      if (!K::kHasOldKeys || start > begin_ || last >= k_.old_keys()) load(start, end_);
      add_batch(q, start, all);
    }
    all.raise_peak(reduce_one_among<Reduction::max, K::kThreads, K::kThreads>(all.peak));
    all.sums = reduce_among<Reduction::sum, K::kThreads, kTeams, K::kTeam, false>(all.sums);
    return all;
  }

  KILN_INLINE void finish(const Attended& all) const {
    const f32 scale = inverse_total(k_, all.sums[8]);
    Vec<f32, 8> result;
    KILN_LANES(8) result[lane] = all.sums[lane] * scale;
    k_.finish(pair_, query_, part_, result, side_);
  }

 private:
  static constexpr int kTeams = K::kThreads / K::kTeam;

  KILN_INLINE static Index key_at(Index start, int i) {
    return start + i * kTeams + Index(threadIdx.x / K::kTeam);
  }

  KILN_INLINE void load(Index start, Index end) {
    const bool has_key = part_ < K::kHeadSize / 8;
    const bool has_value = part_ < kParts;
    KILN_UNROLL for (int i = 0; i < K::kBatch; ++i) {
      const Index key = key_at(start, i);
      keys_[i] = k_.k(pair_, key, part_, key < end && has_key);
      values_[i] = k_.v(pair_, key, part_, key < end && has_value);
    }
    if (!k_.leads_group(pair_)) return;
    KILN_UNROLL for (int i = 0; i < K::kBatch; ++i) {
      const Index key = key_at(start, i);
      if (key < end && has_key) k_.store_k(pair_, key, part_, keys_[i]);
      if (key < end && has_value) k_.store_v(pair_, key, part_, values_[i]);
    }
  }

  KILN_INLINE void add_batch(const Vec<f32, 8>& q, Index start, Attended& all) const {
    f32 scores[K::kBatch] = {};
    if constexpr (K::kMasked) {
      KILN_LANES(K::kBatch) {
        const Index key = key_at(start, lane);
        scores[lane] = f32(k_.mask(pair_, query_, key, key < end_)[0]);
      }
    }
    f32 peak = all.peak;
    KILN_UNROLL for (int i = 0; i < K::kBatch; ++i) {
      f32 dot = 0;
      KILN_LANES(8) dot += q[lane] * keys_[i][lane];
      dot = reduce_one_among<Reduction::sum, K::kThreads, K::kTeam>(dot);
      scores[i] =
          key_at(start, i) < end_ ? masked_score(dot * f32(K::kScale), scores[i]) : lowest<f32>();
      peak = fmaxf(peak, scores[i]);
    }
    all.raise_peak(peak);
    KILN_UNROLL for (int i = 0; i < K::kBatch; ++i) {
      const f32 weight = fast::exp(scores[i] - finite_or_zero(peak));
      KILN_LANES(8) all.sums[lane] += weight * values_[i][lane];
      all.sums[8] += weight;
    }
  }

  const K& k_;
  const int part_ = threadIdx.x % K::kTeam;
  Index pair_, query_, begin_, end_;
  Vec<f32, 8> keys_[K::kBatch];
  Vec<f32, 8> values_[K::kBatch];
  typename K::Side side_;
};

/// A block for each query.
template <class K>
KILN_INLINE void query_attention(const K& k) {
  Query<K> query(k);
  const Attended all = query.attend();
  if (threadIdx.x < Query<K>::kParts) query.finish(all);
}

}  // namespace kiln
