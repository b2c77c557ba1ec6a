#pragma once

// Attention for decoding, where the time goes into moving the keys and values. If they are a cache
// with a new entry appended, the kernel stores the longer cache as it reads it. If they are an
// `update`, it reads the old cache and the new entries, and does the update beside.

#include "attention.cuh"
#include "short_rows.cuh"
#include "update.cuh"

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

  template <class K>
  KILN_INLINE Vec<f32, 8> result(const K& k) const {
    const f32 scale = inverse_total(k, sums[8]);
    Vec<f32, 8> mean;
    KILN_LANES(8) mean[lane] = sums[lane] * scale;
    return mean;
  }
};

/// Where a block leaves its share of a query's result for `merge_attention`.
template <class K>
KILN_INLINE Attended& share_at(const K& k, Index row, Index split, Index part) {
  return reinterpret_cast<Attended*>(
      k.shares())[(row * k.splits() + split) * (K::kValueSize / 8) + part];
}

/// A block's share of the keys, for one query of `kHeads` heads that have them in common. A team of
/// `kTeam` threads, eight features each, takes `kBatch` keys at a time.
template <class K>
class Query {
 public:
  static constexpr int kParts = K::kValueSize / 8;
  static constexpr int kHolders = kParts;
  static constexpr int kHeadsEach = K::kHeads;

  KILN_INLINE explicit Query(const K& k) : k_(k), pair_(blockIdx.x) {
    split_ = take_digit(pair_, k.splits());
    query_ = take_digit(pair_, k.queries());
    pair_ *= K::kHeads;
  }

  /// Each of the first `kHolders` threads gets a part of the result, for `kHeadsEach` heads.
  KILN_INLINE Vec<Attended, K::kHeads> attend() {
    if constexpr (!K::kLengths) find_share();
    if constexpr (K::kHasOldKeys) load(begin_, least(end_, k_.old_keys()));
    if (!K::kFixedSide) await_inputs();
    KILN_LANES(K::kHeads) sides_[lane] = k_.fetch(pair_ + lane, query_, least(part_, kParts - 1));
    if (K::kFixedSide) await_inputs();
    Vec<f32, 8> q[K::kHeads];
    KILN_LANES(K::kHeads) q[lane] = k_.q(pair_ + lane, query_, part_, has_key());
    if constexpr (K::kUpdatesK)
      new_keys_ = new_slots(k_.k_start(pair_)[0], k_.k_count(), k_.k_size());
    if constexpr (K::kUpdatesV)
      new_values_ = new_slots(k_.v_start(pair_)[0], k_.v_count(), k_.v_size());
    if constexpr (K::kLengths) find_share();

    Vec<Attended, K::kHeads> all;
    KILN_LANES(K::kHeads) all[lane] = {lowest<f32>(), {}};
    for (Index start = begin_; start < end_; start += kTeams * K::kBatch) {
      const Index last = least(key_at(start, K::kBatch - 1), end_ - 1);
      if (!K::kHasOldKeys || start > begin_ || last >= k_.old_keys()) load(start, end_);
      take_new_entries(start);
      KILN_UNROLL for (int head = 0; head < K::kHeads; ++head)
          add_batch(head, q[head], start, all[head]);
    }
    update_caches();
    KILN_UNROLL for (int head = 0; head < K::kHeads; ++head) {
      Attended& own = all[head];
      own.raise_peak(reduce_one_among<Reduction::max, K::kThreads, K::kThreads>(own.peak));
      own.sums = reduce_among<Reduction::sum, K::kThreads, kTeams, K::kTeam, false>(own.sums);
    }
    return all;
  }

  KILN_INLINE void finish(int head, const Attended& all) const {
    k_.finish(pair_ + head, query_, part_, all.result(k_), sides_[head]);
  }

  KILN_INLINE void pass_on(int head, const Attended& share) const {
    share_at(k_, (pair_ + head) * k_.queries() + query_, split_, part_) = share;
  }

 private:
  static constexpr int kTeams = K::kThreads / K::kTeam;

  KILN_INLINE bool has_key() const { return part_ < K::kHeadSize / 8; }
  KILN_INLINE bool has_value() const { return part_ < kParts; }
  KILN_INLINE static Index key_at(Index start, int i) {
    return start + i * kTeams + Index(threadIdx.x / K::kTeam);
  }

  KILN_INLINE void find_share() {
    const Index visible = op::max<Index>(visible_keys(k_, pair_, query_), 0);
    const Index share = ceil_div(visible, k_.splits());
    begin_ = split_ * share;
    end_ = least(begin_ + share, visible);
  }

  KILN_INLINE void load(Index start, Index end) {
    KILN_UNROLL for (int i = 0; i < K::kBatch; ++i) {
      const Index key = key_at(start, i);
      keys_[i] = k_.k(pair_, key, part_, key < end && has_key() && !new_keys_.has(key));
      values_[i] = k_.v(pair_, key, part_, key < end && has_value() && !new_values_.has(key));
    }
    if (k_.place_in_group(pair_) > 0) return;
    KILN_UNROLL for (int i = 0; i < K::kBatch; ++i) {
      const Index key = key_at(start, i);
      if (!K::kUpdatesK && key < end && has_key()) k_.store_k(pair_, key, part_, keys_[i]);
      if (!K::kUpdatesV && key < end && has_value()) k_.store_v(pair_, key, part_, values_[i]);
    }
  }

  /// Apart from `load`, so that the many old entries do not pay for computing the few new ones.
  KILN_INLINE void take_new_entries(Index start) {
    KILN_UNROLL for (int i = 0; i < K::kBatch; ++i) {
      const Index key = key_at(start, i);
      if constexpr (K::kUpdatesK) {
        if (key < end_ && has_key() && new_keys_.has(key))
          keys_[i] = k_.updated_k(pair_, key, part_);
      }
      if constexpr (K::kUpdatesV) {
        if (key < end_ && has_value() && new_values_.has(key))
          values_[i] = k_.updated_v(pair_, key, part_);
      }
    }
  }

  /// All blocks of a group of heads share the slots. None of them reads a new one from the cache.
  KILN_INLINE void update_caches() const {
    const Index block = k_.place_in_group(pair_) / K::kHeads * k_.splits() + split_;
    const Index first = key_at(block * kTeams, 0);
    const Index step = k_.group_size() / K::kHeads * k_.splits() * kTeams;
    if constexpr (K::kUpdatesK) {
      const Slots slots = k_.k_in_place() ? new_keys_ : Slots{0, k_.k_size()};
      for (Index key = slots.begin + first; has_key() && key < slots.end; key += step)
        k_.store_k(pair_, key, part_, k_.updated_k(pair_, key, part_));
    }
    if constexpr (K::kUpdatesV) {
      const Slots slots = k_.v_in_place() ? new_values_ : Slots{0, k_.v_size()};
      for (Index key = slots.begin + first; has_value() && key < slots.end; key += step)
        k_.store_v(pair_, key, part_, k_.updated_v(pair_, key, part_));
    }
  }

  KILN_INLINE void add_batch(int head, const Vec<f32, 8>& q, Index start, Attended& all) const {
    f32 scores[K::kBatch] = {};
    if constexpr (K::kMasked) {
      KILN_LANES(K::kBatch) {
        const Index key = key_at(start, lane);
        scores[lane] = f32(k_.mask(pair_ + head, query_, key, key < end_)[0]);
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
  Index pair_, query_, split_, begin_, end_;
  Slots new_keys_ = {}, new_values_ = {};
  Vec<f32, 8> keys_[K::kBatch];
  Vec<f32, 8> values_[K::kBatch];
  typename K::Side sides_[K::kHeads];
};

template <class K>
class CacheQuery;
/// The class that does a block's work in the kernels below.
template <class K>
using QueryOf = Conditional<K::kOnTensorCores, CacheQuery<K>, Query<K>>;

/// A block for each query.
template <class K>
KILN_INLINE void query_attention(const K& k) {
  QueryOf<K> query(k);
  const auto all = query.attend();
  if (threadIdx.x >= query.kHolders) return;
  KILN_LANES(query.kHeadsEach) query.finish(lane, all[lane]);
}

/// `splits()` blocks for each query, on any GPU.
template <class K>
KILN_INLINE void partial_attention(const K& k) {
  QueryOf<K> query(k);
  const auto shares = query.attend();
  if (threadIdx.x >= query.kHolders) return;
  KILN_LANES(query.kHeadsEach) query.pass_on(lane, shares[lane]);
}

/// A warp for eight features of a query, with a lane for each of its at most 32 shares.
template <class K>
KILN_INLINE void merge_attention(const K& k) {
  constexpr int kParts = K::kValueSize / 8;
  const Index split = threadIdx.x % 32;
  Index row = Index(blockIdx.x) * (K::kThreads / 32) + threadIdx.x / 32;
  const Index part = take_digit(row, kParts);
  launch_dependents();  // This kernel is too brief to hide the launch of the next.
  wait_for_prior_grid();
  if (row >= k.rows()) return;
  Attended all = {lowest<f32>(), {}};
  if (split < k.splits()) all = share_at(k, row, split, part);
  const Index query = take_digit(row, k.queries());
  const auto side = k.fetch(row, query, part);
  all.raise_peak(reduce_one_among<Reduction::max, K::kThreads, 32>(all.peak));
  all.sums = reduce_among<Reduction::sum, K::kThreads, 32>(all.sums);
  if (split == 0) k.finish(row, query, part, all.result(k), side);
}

}  // namespace kiln
