#pragma once

// One query of up to eight heads against a cache, on tensor cores. Keys and values go
// from memory straight into the operands of `mma`: the order of the features is free in both
// products, so a thread takes eight of them as they lie.

#include "query_attention.cuh"

namespace kiln {

/// 16 slots in a warp. With g = lane / 4 and t = lane % 4, a thread has the keys g and g + 8 in the
/// parts t, t + 4 and so on, and the values 2t, 2t + 1, 2t + 8 and 2t + 9 in the parts g and g + 8.
template <class K>
struct CacheTile {
  using Eight = Packed<typename K::Stored, 8>;
  static constexpr int kKeyRuns = (K::kHeadSize + 31) / 32;
  static constexpr int kValueRuns = (K::kValueSize + 63) / 64;

  Eight keys[2][kKeyRuns];
  Eight values[4][kValueRuns];

  /// Which slot a thread's i-th value is, and so its i-th score.
  KILN_INLINE static int value_slot(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  /// Calls `on_key` and `on_value` with (Eight&, slot, part) for the parts that there are.
  KILN_INLINE void visit(auto on_key, auto on_value) {
    const int g = threadIdx.x % 32 / 4;
    KILN_UNROLL for (int i = 0; i < 2 * kKeyRuns; ++i) {
      const int part = i % kKeyRuns * 4 + threadIdx.x % 4;
      if (K::kHeadSize % 32 == 0 || part < K::kHeadSize / 8)
        on_key(keys[i / kKeyRuns][i % kKeyRuns], i / kKeyRuns * 8 + g, part);
    }
    KILN_UNROLL for (int i = 0; i < 4 * kValueRuns; ++i) {
      const int part = i % kValueRuns * 8 + g;
      if (K::kValueSize % 64 == 0 || part < K::kValueSize / 8)
        on_value(values[i / kValueRuns][i % kValueRuns], value_slot(i / kValueRuns), part);
    }
  }
};

/// A block's share of the keys. The warps of all shares take tiles in turn, `kHeld` at a time, so
/// the work is even at any length. With `kHasEntry`, one slot of the cache is new: that of an
/// `update`, or with `kAppends` the last.
template <class K>
class CacheQuery {
 public:
  static constexpr int kParts = K::kValueSize / 8;
  static constexpr int kHolders = K::kHeads * kParts;
  static constexpr int kHeadsEach = 1;

  KILN_INLINE explicit CacheQuery(const K& k) : k_(k), pair_(blockIdx.x) {
    split_ = take_digit(pair_, k.splits());
    pair_ *= K::kHeads;
  }

  /// Each of the first `kHolders` threads gets a part of a head's result.
  KILN_INLINE Vec<Attended, 1> attend() {
    __shared__ Shared shared;
    const Index guess = guess_end();
    KILN_LANES(K::kHeld) load(lane, first_slot(lane), guess);
    for (int i = 0; i < K::kPrefetched; ++i) prefetch(K::kHeld + i, guess);
    if constexpr (kCopiesEarly) {
      KILN_LANES(K::kHeld) copy(tiles_[lane], first_slot(lane), guess);
    }
    await_inputs();
    end_ = visible();
    if constexpr (K::kHasEntry && !K::kAppends) entry_ = find_entry();
    share_operands(shared);
    if (end_ != guess) {
      KILN_LANES(K::kHeld) load(lane, first_slot(lane), end_);
    }

    for (Index turn = 0; first_slot(turn) < end_; turn += K::kHeld) {
      KILN_UNROLL for (int held = 0; held < K::kHeld; ++held) {
        const Index first = first_slot(turn + held);
        if (first >= end_) break;
        if constexpr (K::kHasEntry) {
          if (!kCopiesEarly || turn > 0) copy(tiles_[held], first, end_);
          put_entry(tiles_[held], first, shared);
        }
        add(tiles_[held], first, shared);
        const Index next = first_slot(turn + held + K::kHeld);
        if (next >= end_) continue;
        load(held, next, end_);
        if (K::kPrefetched > 0) prefetch(turn + held + K::kHeld + K::kPrefetched, end_);
      }
    }
    if constexpr (K::kHasEntry) copy_unseen_slots();
    return {merge_warps(shared)};
  }

  KILN_INLINE void finish(int /*head*/, const Attended& all) const {
    k_.finish(pair_ + held_head(), 0, held_part(), all.result(k_), side_);
  }

  KILN_INLINE void pass_on(int /*head*/, const Attended& share) const {
    share_at(k_, pair_ + held_head(), split_, held_part()) = share;
  }

 private:
  using T = typename K::Element;
  using Stored = typename K::Stored;  ///< That, or float32.
  using Tile = CacheTile<K>;
  using Eight = typename Tile::Eight;
  static constexpr int kWarps = K::kThreads / 32;
  static constexpr int kKeyParts = 4 * Tile::kKeyRuns;

  /// The old slots of a longer cache are stored while the prior kernel still runs.
  static constexpr bool kCopiesEarly = K::kAppends && K::kReadsEarly && !K::kLengths;

  struct Shared {
    Packed<T, 8> queries[K::kHeads][kKeyParts | 4];  // The padding spreads heads over the banks.
    Eight key[kKeyParts];
    Eight value[kParts];
    alignas(16) f32 sums[kWarps][K::kHeads][K::kValueSize];
    f32 peaks[K::kHeads][kWarps];
    f32 totals[K::kHeads][kWarps];
  };

  KILN_INLINE static int warp() { return threadIdx.x / 32; }
  /// The head whose scores a thread has. Where there are fewer than eight, some are repeated.
  KILN_INLINE static int scored_head() { return threadIdx.x % 32 / 4 % K::kHeads; }
  KILN_INLINE static int held_head() { return threadIdx.x / kParts % K::kHeads; }
  KILN_INLINE static int held_part() { return threadIdx.x % kParts; }

  KILN_INLINE Index visible() const { return op::max<Index>(visible_keys(k_, pair_, 0), 0); }

  /// How many keys to load before the inputs are ready. An earlier kernel may still be writing the
  /// length, but mostly it has ended long ago.
  KILN_INLINE Index guess_end() const {
    if constexpr (K::kGuessesLength) {
      const volatile i32* length = k_.length_at(pair_);
      return op::max<Index>(op::min<Index>(*length, k_.keys()), 0);
    }
    return K::kReadsEarly ? visible() : 0;
  }

  KILN_INLINE Index find_entry() const {
    const i64 slot = k_.k_start(pair_)[0];
    return slot >= 0 && slot < k_.k_size() ? Index(slot) : -1;
  }

  KILN_INLINE Index first_slot(Index turn) const {
    return ((turn * kWarps + warp()) * k_.splits() + split_) * 16;
  }
  KILN_INLINE bool writes_cache() const { return k_.place_in_group(pair_) == 0; }
  KILN_INLINE bool is_in_place() const {
    if constexpr (!K::kAppends) return k_.k_in_place() && k_.v_in_place();
    return false;
  }

  KILN_INLINE void load(int held, Index first, Index end) {
    const Index count = least(end, k_.old_keys()) - first;
    const Stored* keys = k_.k_row(pair_, first);
    const Stored* values = k_.v_row(pair_, first);
    tiles_[held] = {};
    tiles_[held].visit(
        [&](Eight& x, int slot, int part) {
          x = load_once<8>(keys + slot * K::kKeyPitch + 8 * part, slot < count);
        },
        [&](Eight& x, int slot, int part) {
          x = load_once<8>(values + slot * K::kValuePitch + 8 * part, slot < count);
        });
  }

  /// Has the L2 cache fetch a tile whose slots lie side by side, `kPrefetched` turns before its
  /// load.
  KILN_INLINE void prefetch(Index turn, Index end) const {
    const Index first = first_slot(turn);
    const Index count = least(least(end, k_.old_keys()) - first, 16);
    if (K::kKeyPitch != K::kHeadSize || K::kValuePitch != K::kValueSize || count <= 0 ||
        threadIdx.x % 32 != 0)
      return;
    prefetch_range(k_.k_row(pair_, first), count * K::kHeadSize * sizeof(Stored));
    prefetch_range(k_.v_row(pair_, first), count * K::kValueSize * sizeof(Stored));
  }

  /// The queries and the new entry are computed by different warps, so their loads overlap.
  KILN_INLINE void share_operands(Shared& shared) {
    if (threadIdx.x < kHolders) side_ = k_.fetch(pair_ + held_head(), 0, held_part());
    if (threadIdx.x < K::kHeads * kKeyParts) {
      const int head = threadIdx.x / kKeyParts;
      const int part = threadIdx.x % kKeyParts;
      shared.queries[head][part] = packed<T>(k_.q(pair_ + head, 0, part, part < K::kHeadSize / 8));
    }
    if constexpr (K::kHasEntry) {
      const int part = threadIdx.x % 32;
      const auto stores = [&] { return split_ == 0 && writes_cache() && entry_ >= 0; };
      if (warp() == kWarps - 1 && part < K::kHeadSize / 8) {
        const Vec<f32, 8> key = k_.new_k(pair_, part);
        shared.key[part] = packed<Stored>(key);
        if (stores()) k_.store_k(pair_, entry_, part, key);
      }
      if (warp() == kWarps - 2 && part < kParts) {
        const Vec<f32, 8> value = k_.new_v(pair_, part);
        shared.value[part] = packed<Stored>(value);
        if (stores()) k_.store_v(pair_, entry_, part, value);
      }
    }
    __syncthreads();
  }

  KILN_INLINE void put_entry(Tile& tile, Index first, const Shared& shared) const {
    if (entry_ < first || entry_ >= least(first + 16, end_)) return;
    tile.visit(
        [&](Eight& x, int slot, int part) {
          if (first + slot == entry_) x = shared.key[part];
        },
        [&](Eight& x, int slot, int part) {
          if (first + slot == entry_) x = shared.value[part];
        });
  }

  /// Stores a tile's old slots, unless the cache is updated in place.
  KILN_INLINE void copy(Tile& tile, Index first, Index end) const {
    if (is_in_place() || !writes_cache()) return;
    const auto is_old = [&](int slot) { return first + slot < end && first + slot != entry_; };
    tile.visit(
        [&](Eight& x, int slot, int part) {
          if (is_old(slot)) k_.store_k(pair_, first + slot, part, unpacked(x));
        },
        [&](Eight& x, int slot, int part) {
          if (is_old(slot)) k_.store_v(pair_, first + slot, part, unpacked(x));
        });
  }

  KILN_INLINE void copy_unseen_slots() const {
    if (is_in_place() || !writes_cache()) return;
    const int part = threadIdx.x % 16;
    for (Index slot = end_ + (split_ * K::kThreads + threadIdx.x) / 16; slot < k_.k_size();
         slot += k_.splits() * (K::kThreads / 16)) {
      if (slot == entry_) continue;
      const auto old = [&](const Stored* row) {
        return unpacked(load_packed<8>(row, 8 * part, slot < k_.old_keys()));
      };
      if (part < K::kHeadSize / 8) k_.store_k(pair_, slot, part, old(k_.k_row(pair_, slot)));
      if (part < kParts) k_.store_v(pair_, slot, part, old(k_.v_row(pair_, slot)));
    }
  }

  template <bool IsKey>
  KILN_INLINE Packed<T, 8> operand(const Eight& x) const {
    if constexpr (is_same<Stored, T>) {
      return x;
    } else {
      return packed<T>(IsKey ? k_.round_any_k(unpacked(x)) : k_.round_any_v(unpacked(x)));
    }
  }

  /// Of `scored_head`, for the thread's four value slots.
  KILN_INLINE Vec<f32, 4> scores_of(const Tile& tile, Index first, const Shared& shared) const {
    f32 dots[2][4] = {};
    KILN_UNROLL for (int run = 0; run < Tile::kKeyRuns; ++run) {
      const Packed<T, 8> key[2] = {operand<true>(tile.keys[0][run]),
                                   operand<true>(tile.keys[1][run])};
      const Packed<T, 8> q = shared.queries[scored_head()][4 * run + threadIdx.x % 4];
      KILN_UNROLL for (int i = 0; i < 4; ++i) {
        const u32* b = key[i % 2].bits.v + i / 2 * 2;
        mma<T>(dots[i % 2], {q.bits.v[i / 2 * 2], 0, q.bits.v[i / 2 * 2 + 1], 0}, b[0], b[1]);
      }
    }
    Vec<f32, 4> scores;
    KILN_LANES(4) {
      const Index key = first + Tile::value_slot(lane);
      f32 score = dots[lane / 2][lane % 2] * f32(K::kScale);
      if constexpr (K::kMasked)
        score = masked_score(score, f32(k_.mask(pair_ + scored_head(), 0, key, key < end_)[0]));
      scores[lane] = key < end_ ? score : lowest<f32>();
    }
    return scores;
  }

  KILN_INLINE void add(const Tile& tile, Index first, const Shared& shared) {
    Vec<f32, 4> x = scores_of(tile, first, shared);
    f32 peak = fmaxf(fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3])), peak_);
    KILN_LANES(2) peak = fmaxf(peak, shuffle_xor(peak, 1 << lane));
    const f32 decay = fast::exp(peak_ - finite_or_zero(peak));
    KILN_LANES(4) x[lane] = fast::exp(x[lane] - finite_or_zero(peak));
    peak_ = peak;
    total_ = total_ * decay + (x[0] + x[1]) + (x[2] + x[3]);

    f32 decays[2];
    KILN_LANES(2) decays[lane] = shuffle(decay, threadIdx.x % 4 * 8 + 4 * lane);
    Packed<T, 8> values[4];
    KILN_UNROLL for (int i = 0; i < 4 * Tile::kValueRuns; ++i) {
      if (i % 4 == 0) {
        KILN_LANES(4) values[lane] = operand<false>(tile.values[lane][i / 4]);
      }
      const auto word = [&](int value) { return values[value].bits.v[i % 4]; };
      u32 a[4];
      KILN_LANES(4) {
        a[lane] =
            __byte_perm(word(lane / 2 * 2), word(lane / 2 * 2 + 1), lane % 2 ? 0x7632 : 0x5410);
        sums_[i][lane] *= decays[lane % 2];
      }
      mma<T>(sums_[i], a, pack<T>(x[0], x[1]), pack<T>(x[2], x[3]));
    }
  }

  KILN_INLINE Attended merge_warps(Shared& shared) const {
    const int g = threadIdx.x % 32 / 4;
    const f32 total = reduce_one_among<Reduction::sum, K::kThreads, 4>(total_);
    if (g < K::kHeads && threadIdx.x % 4 == 0) {
      shared.peaks[g][warp()] = peak_;
      shared.totals[g][warp()] = total;
    }
    KILN_UNROLL for (int i = 0; i < 2 * Tile::kValueRuns; ++i) {
      const int head = threadIdx.x % 4 * 2 + i % 2;
      const int part = i / 2 * 8 + g;
      Vec<f32, 8> features;
      KILN_LANES(8) features[lane] = sums_[i / 2 * 4 + lane / 2][lane % 2 * 2 + i % 2];
      if (head < K::kHeads && part < kParts)
        store<8>(shared.sums[warp()][head], 8 * part, features);
    }
    __syncthreads();
    Attended all = {lowest<f32>(), {}};
    if (threadIdx.x >= kHolders) return all;
    KILN_LANES(kWarps) all.peak = fmaxf(all.peak, shared.peaks[held_head()][lane]);
    KILN_UNROLL for (int from = 0; from < kWarps; ++from) {
      const f32 weight = fast::exp(shared.peaks[held_head()][from] - finite_or_zero(all.peak));
      const Vec<f32, 8> sums = kiln::load<8>(shared.sums[from][held_head()], 8 * held_part());
      KILN_LANES(8) all.sums[lane] += weight * sums[lane];
      all.sums[8] += weight * shared.totals[held_head()][from];
    }
    return all;
  }

  const K& k_;
  Index pair_, split_, end_;
  Index entry_ = K::kAppends ? k_.old_keys() : -1;  ///< The new slot, if the cache has it.
  Tile tiles_[K::kHeld];
  typename K::Side side_;
  f32 peak_ = lowest<f32>();
  f32 total_ = 0;  ///< Of the thread's own scores.
  /// [4 r + j][2 e + h] is feature 2 j + e of part 8 r + g, for head 2 t + h.
  f32 sums_[4 * Tile::kValueRuns][4] = {};
};

}  // namespace kiln
