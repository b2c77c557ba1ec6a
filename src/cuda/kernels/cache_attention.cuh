#pragma once

// One query of up to eight heads against a cache, on tensor cores. Keys and values go
// from memory straight into the operands of `mma`: the order of the features is free in both
// products, so a thread takes eight of them as they lie.

#include "query_attention.cuh"

namespace kiln {

/// `kSlots` slots in a warp, 16 or 32. With g = lane / 4 and t = lane % 4, a thread has of every
/// eight the key g in the parts t, t + 4 and so on, and the values 2t and 2t + 1 in the parts g and
/// g + 8.
template <class K>
struct CacheTile {
  using Eight = Packed<typename K::Stored, 8>;
  static constexpr int kKeys = K::kSlots / 8;
  static constexpr int kValues = K::kSlots / 4;
  static constexpr int kKeyRuns = (K::kHeadSize + 31) / 32;
  static constexpr int kValueRuns = (K::kValueSize + 63) / 64;

  Eight keys[kKeys][kKeyRuns];
  Eight values[kValues][kValueRuns];

  /// Which slot a thread's i-th value is, and so its i-th score.
  KILN_INLINE static int value_slot(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  /// Calls `action(Eight&, slot, part)` for the parts that there are.
  KILN_INLINE void visit_keys(auto action) {
    KILN_UNROLL for (int i = 0; i < kKeys * kKeyRuns; ++i) {
      const int part = i % kKeyRuns * 4 + threadIdx.x % 4;
      if (K::kHeadSize % 32 == 0 || part < K::kHeadSize / 8)
        action(keys[i / kKeyRuns][i % kKeyRuns], i / kKeyRuns * 8 + threadIdx.x % 32 / 4, part);
    }
  }
  KILN_INLINE void visit_values(auto action) {
    KILN_UNROLL for (int i = 0; i < kValues * kValueRuns; ++i) {
      const int part = i % kValueRuns * 8 + threadIdx.x % 32 / 4;
      if (K::kValueSize % 64 == 0 || part < K::kValueSize / 8)
        action(values[i / kValueRuns][i % kValueRuns], value_slot(i / kValueRuns), part);
    }
  }
};

/// A block's share of the keys. The warps of all shares take tiles in turn, so the work is even at
/// any length. With `kHasEntry`, one slot of the cache is new: that of an `update`, or with
/// `kAppends` the last.
///
/// Tiles stay out of shared memory: a kernel that needs much of it starts only on an idle
/// multiprocessor, and so could not load its first while the prior one runs.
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
    // The next kernels ask for their weights at once, which holds up a long cache's later tiles. So
    // there they start only when the last is on its way.
    if (guess <= 2 * kWarps * k_.splits() * K::kSlots) launch_dependents();
    load(first_slot(0), guess);
    prefetch(1, K::kPrefetched, guess);
    if constexpr (kCopiesEarly) copy(first_slot(0), guess);
    wait_for_prior_grid();
    end_ = visible();
    if constexpr (K::kHasEntry && !K::kAppends) entry_ = find_entry();
    share_operands(shared);
    if (end_ != guess) load(first_slot(0), end_);

#pragma unroll 1
    for (Index turn = 0; first_slot(turn) < end_; ++turn) {
      const Index first = first_slot(turn);
      const Index next = first_slot(turn + 1);
      if (next >= end_) launch_dependents();
      if constexpr (K::kHasEntry) {
        if (!kCopiesEarly || turn > 0) copy(first, end_);
        put_entry(first, shared);
      }
      const Scores scores = scores_of(first, shared);
      if (next < end_) load_keys(next, end_);
      add(scores);
      if (next >= end_) break;
      load_values(next, end_);
      if (K::kPrefetched > 0) prefetch(turn + 1 + K::kPrefetched, 1, end_);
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
  using Scores = Vec<f32, Tile::kValues>;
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
    return ((turn * kWarps + warp()) * k_.splits() + split_) * K::kSlots;
  }
  KILN_INLINE bool writes_cache() const { return k_.place_in_group(pair_) == 0; }
  KILN_INLINE bool is_in_place() const {
    if constexpr (!K::kAppends) return k_.k_in_place() && k_.v_in_place();
    return false;
  }

  /// Gives zeros from slot `end` on.
  KILN_INLINE auto loader(const Stored* rows, int pitch, Index first, Index end) const {
    return [=, count = least(end, k_.old_keys()) - first](Eight& x, int slot, int part) {
      x = load_once<8>(rows + slot * pitch + 8 * part, slot < count);
    };
  }
  KILN_INLINE void load_keys(Index first, Index end) {
    tile_.visit_keys(loader(k_.k_row(pair_, first), K::kKeyPitch, first, end));
  }
  KILN_INLINE void load_values(Index first, Index end) {
    tile_.visit_values(loader(k_.v_row(pair_, first), K::kValuePitch, first, end));
  }
  KILN_INLINE void load(Index first, Index end) {
    load_keys(first, end);
    load_values(first, end);
  }

  /// Has the L2 cache fetch the tiles of some turns, if their slots lie side by side. The memory
  /// would otherwise idle while the kernels before this one wait for each other.
  KILN_INLINE void prefetch(Index turn, int turns, Index end) const {
    const Index first = first_slot(turn + threadIdx.x % 32);
    const Index count = least(least(end, k_.old_keys()) - first, K::kSlots);
    if (K::kKeyPitch != K::kHeadSize || K::kValuePitch != K::kValueSize || count <= 0 ||
        threadIdx.x % 32 >= turns)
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
      const Vec<f32, 8> query = k_.q(pair_ + head, 0, part, part < K::kHeadSize / 8);
      shared.queries[head][part] = packed<T>(query);
      k_.check_q(query);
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

  KILN_INLINE void put_entry(Index first, const Shared& shared) {
    if (entry_ < first || entry_ >= least(first + K::kSlots, end_)) return;
    const auto from = [&](const Eight* entry) {
      return [&, entry](Eight& x, int slot, int part) {
        if (first + slot == entry_) x = entry[part];
      };
    };
    tile_.visit_keys(from(shared.key));
    tile_.visit_values(from(shared.value));
  }

  /// Stores the tile's old slots, unless the cache is updated in place.
  KILN_INLINE void copy(Index first, Index end) {
    if (is_in_place() || !writes_cache()) return;
    const auto is_old = [&](int slot) { return first + slot < end && first + slot != entry_; };
    tile_.visit_keys([&](Eight& x, int slot, int part) {
      if (is_old(slot)) k_.store_k(pair_, first + slot, part, unpacked(x));
    });
    tile_.visit_values([&](Eight& x, int slot, int part) {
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

  /// Of `scored_head`, for the thread's value slots.
  KILN_INLINE Scores scores_of(Index first, const Shared& shared) const {
    f32 dots[Tile::kKeys][4] = {};
    KILN_UNROLL for (int run = 0; run < Tile::kKeyRuns; ++run) {
      const Packed<T, 8> q = shared.queries[scored_head()][4 * run + threadIdx.x % 4];
      KILN_UNROLL for (int i = 0; i < Tile::kKeys; ++i) {
        const Packed<T, 8> key = operand<true>(tile_.keys[i][run]);
        KILN_LANES(2)
          mma<T>(dots[i], {q.bits.v[2 * lane], 0, q.bits.v[2 * lane + 1], 0}, key.bits.v[2 * lane],
                 key.bits.v[2 * lane + 1]);
      }
    }
    Scores scores;
    KILN_LANES(Tile::kValues) {
      const Index key = first + Tile::value_slot(lane);
      f32 score = dots[lane / 2][lane % 2] * f32(K::kScale);
      if constexpr (K::kMasked)
        score = masked_score(score, f32(k_.mask(pair_ + scored_head(), 0, key, key < end_)[0]));
      scores[lane] = key < end_ ? score : lowest<f32>();
    }
    return scores;
  }

  KILN_INLINE void add(Scores x) {
    f32 peak = peak_;
    KILN_LANES(Tile::kValues / 2) peak = fmaxf(peak, fmaxf(x[2 * lane], x[2 * lane + 1]));
    KILN_LANES(2) peak = fmaxf(peak, shuffle_xor(peak, 1 << lane));
    const f32 decay = fast::exp(peak_ - finite_or_zero(peak));
    KILN_LANES(Tile::kValues) x[lane] = fast::exp(x[lane] - finite_or_zero(peak));
    peak_ = peak;
    total_ *= decay;
    KILN_LANES(Tile::kValues) total_ += x[lane];

    f32 decays[2];
    KILN_LANES(2) decays[lane] = shuffle(decay, threadIdx.x % 4 * 8 + 4 * lane);
    KILN_UNROLL for (auto& four : sums_) {
      KILN_LANES(4) four[lane] *= decays[lane % 2];
    }
    KILN_UNROLL for (int first = 0; first < Tile::kValues; first += 4) {
      Packed<T, 8> values[4];
      KILN_UNROLL for (int i = 0; i < 4 * Tile::kValueRuns; ++i) {
        if (i % 4 == 0) {
          KILN_LANES(4) values[lane] = operand<false>(tile_.values[first + lane][i / 4]);
        }
        const auto word = [&](int value) { return values[value].bits.v[i % 4]; };
        u32 a[4];
        KILN_LANES(4)
          a[lane] =
              __byte_perm(word(lane / 2 * 2), word(lane / 2 * 2 + 1), lane % 2 ? 0x7632 : 0x5410);
        mma<T>(sums_[i], a, pack<T>(x[first], x[first + 1]), pack<T>(x[first + 2], x[first + 3]));
      }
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
  Tile tile_ = {};
  typename K::Side side_;
  f32 peak_ = lowest<f32>();
  f32 total_ = 0;  ///< Of the thread's own scores.
  /// [4 r + j][2 e + h] is feature 2 j + e of part 8 r + g, for head 2 t + h.
  f32 sums_[4 * Tile::kValueRuns][4] = {};
};

}  // namespace kiln
