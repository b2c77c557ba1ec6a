#pragma once

#include "attention.cuh"
#include "hopper.cuh"

namespace kiln {

/// Attention on Hopper. Features lie in panels of 128 bytes, the last of which TMA fills up with
/// zeros. In TF32 the values come from `value_columns`, and their panels are of keys. Each
/// warpgroup takes 64 queries, and tiles of keys and values stream through `kStages` stages. Where
/// those hold the whole sequence, a block may make `kPasses` passes over them, each with other
/// queries. Where queries are few, `kTeams` warpgroups have the same ones, and take the tiles in
/// turn.
///
/// Whichever warp is the last to leave a stage refills it. So warpgroups drift apart, and one's
/// softmax overlaps with the others' products, without a producer that would take registers.
template <class K>
class HopperAttention {
 public:
  KILN_INLINE explicit HopperAttention(const K& k)
      : k_(k), warp_(shuffle(int(threadIdx.x / 32), 0)), pair_(blockIdx.x / K::kSlices) {
    // The last queries see the most keys, so those of all heads go first.
    const Index blocks = ceil_div(k.queries(), kBlockQueries);
    const Index abreast = K::kCausal || K::kSpans ? k.heads() : 1;
    const Index head = take_digit(pair_, abreast);
    top_ = (blocks - 1 - take_digit(pair_, blocks)) * kBlockQueries;
    pair_ = in_turn(k, pair_ * abreast + head, unsigned_div(k.grid_size(), K::kSlices * blocks));
    passes_ = least(K::kPasses, ceil_div(k.queries() - top_, kPassQueries));
  }

  KILN_INLINE void run() {
    if (threadIdx.x == 0) {
      prefetch_map(k_.q_map);
      prefetch_map(k_.k_map);
      prefetch_map(k_.v_map);
      KILN_UNROLL for (int i = 0; i < kBarriers; ++i) barrier(i).init(1);
      KILN_LANES(2 * K::kStages) departures()[lane] = 0;
      publish_barriers();
    }
    __syncthreads();
    await_inputs();
    if (threadIdx.x == 0) load_queries(0);
    __syncwarp();
    const Reach block = reach_of<kBlockQueries>(k_, pair_, top_);
    const int unit = block.any.is_plain ? 16 : K::kTileKeys;  // A mask is read by whole tiles.
    begin_ = K::kSpans ? block.any.begin / unit * unit : 0;
    scored_begin_ = block.any.is_plain ? block.scored_begin : 0;
    scored_end_ = block.any.is_plain ? block.scored_end : k_.keys();
    tiles_ = ceil_div(greatest(block.any.end - begin_, 0), K::kTileKeys);
    if (threadIdx.x == 0) {
      for (Index tile = 0; tile < least(tiles_, K::kStages); ++tile) load<Part::both>(tile);
      if (passes_ > 1) load_queries(1);
    }
    __syncwarp();

    if constexpr (K::kOverlaps) {
      attend_overlapped();
    } else {
      with_or_without_mask<K>(block, [&](auto masked) {
#pragma unroll 1
        for (int pass = 0; pass < passes_; ++pass) attend<decltype(masked)::kValue>(pass, block);
      });
    }
  }

 private:
  enum class Part { keys, values, both };
  static constexpr bool kIsHalf = is_half<typename K::Element>;
  static constexpr int kPanelWidth = 128 / sizeof(typename K::Element);
  static constexpr int kDepth = kPanelWidth / 4;  ///< Of one instruction.
  static constexpr int kKeySteps = K::kTileKeys / kDepth;
  using Weights = u32[kKeySteps][4];
  static constexpr int kTeamThreads = K::kThreads / K::kTeams;
  static constexpr int kPassQueries = kTeamThreads / 2;
  static constexpr int kBlockQueries = K::kPasses * kPassQueries;
  static constexpr int kPanels = (K::kHeadSize - 1) / kPanelWidth + 1;
  static constexpr int kValuePanels =
      ((kIsHalf ? K::kSliceSize : K::kTileKeys) - 1) / kPanelWidth + 1;
  static constexpr int kQueryPanelSize = kPassQueries * 128;
  static constexpr int kPanelSize = K::kTileKeys * 128;
  static constexpr int kValuePanelSize =
      kIsHalf ? kPanelSize : (K::kSliceSize + 15) / 16 * 16 * 128;
  static constexpr int kQuerySlots = K::kPasses > 1 ? 2 : 1;
  static constexpr int kStageSize = kPanels * kPanelSize + kValuePanels * kValuePanelSize;
  static constexpr int kTilesEnd =
      kQuerySlots * kPanels * kQueryPanelSize + K::kStages * kStageSize;
  static constexpr int kBarriers = 2 * K::kStages + kQuerySlots;
  /// With few stages the next keys would come late, if they waited for the values too.
  static constexpr bool kRefillsApart = K::kStages < (kIsHalf ? 2 : 3) * K::kTeams;
  static_assert(K::kStages % K::kTeams == 0 && (K::kTeams == 1 || K::kPasses == 1));

  KILN_INLINE static u32 queries(int slot) {
    return shared_address(dynamic_shared()) + slot * kPanels * kQueryPanelSize;
  }
  KILN_INLINE static u32 keys(int stage) { return queries(kQuerySlots) + stage * kStageSize; }
  KILN_INLINE static u32 values(int stage) { return keys(stage) + kPanels * kPanelSize; }
  KILN_INLINE static Barrier barrier(int i) { return {queries(0) + kTilesEnd + 8 * i}; }
  KILN_INLINE static Barrier keys_full(int stage) { return barrier(2 * stage); }
  KILN_INLINE static Barrier values_full(int stage) { return barrier(2 * stage + 1); }
  KILN_INLINE static Barrier queries_full(int slot) { return barrier(2 * K::kStages + slot); }
  /// How many warps have left the keys, and the values, of each stage so far.
  KILN_INLINE static u32* departures() {
    return reinterpret_cast<u32*>(dynamic_shared() + kTilesEnd + 8 * kBarriers);
  }

  KILN_INLINE int team() const { return K::kTeams > 1 ? warp_ / (kTeamThreads / 32) : 0; }
  KILN_INLINE int group_in_team() const { return warp_ / 4 - team() * (kTeamThreads / 128); }
  KILN_INLINE Index first_key(Index tile) const { return begin_ + tile * K::kTileKeys; }

  KILN_INLINE void load_queries(int pass) const {
    queries_full(pass % 2).arrive_expecting(kPanels * kQueryPanelSize);
    KILN_UNROLL for (int p = 0; p < kPanels; ++p) {
      copy_tile(queries(pass % 2) + p * kQueryPanelSize, queries_full(pass % 2), k_.q_map,
                kPanelWidth * p, top_ + pass * kPassQueries, k_.head(pair_), k_.batch(pair_));
    }
  }

  KILN_INLINE void copy_panel(u32 to, Barrier done, const TensorMap& map, int x, int y) const {
    if constexpr (K::kHasRuns) {
      KILN_UNROLL for (int key = 0; key < K::kTileKeys; key += 32) {
        copy_tile(to + 128 * key, done, map, x, 0, y + key, k_.group(pair_), k_.batch(pair_));
      }
    } else {
      copy_tile(to, done, map, x, y, k_.group(pair_), k_.batch(pair_));
    }
  }

  template <Part Which>
  KILN_INLINE void load(Index tile) const {
    const int stage = unsigned_mod(tile, K::kStages);
    if (Which != Part::values && K::kSpans &&
        (first_key(tile) >= scored_end_ || first_key(tile + 1) <= scored_begin_)) {
      keys_full(stage).arrive();
    } else if constexpr (Which != Part::values) {
      keys_full(stage).arrive_expecting(kPanels * kPanelSize);
      KILN_UNROLL for (int p = 0; p < kPanels; ++p) {
        copy_panel(keys(stage) + p * kPanelSize, keys_full(stage), k_.k_map, kPanelWidth * p,
                   first_key(tile));
      }
    }
    if constexpr (Which != Part::keys) {
      values_full(stage).arrive_expecting(kValuePanels * kValuePanelSize);
      const Index key = first_key(tile), feature = first_feature<K>();
      KILN_UNROLL for (int p = 0; p < kValuePanels; ++p) {
        copy_panel(values(stage) + p * kValuePanelSize, values_full(stage), k_.v_map,
                   kPanelWidth * p + (kIsHalf ? feature : key), kIsHalf ? key : feature);
      }
    }
  }

  template <Part Which>
  KILN_INLINE void leave(Index tile) const {
    constexpr u32 kWarps = kTeamThreads / 32;
    if (tile + K::kStages >= tiles_) return;
    u32* const count = departures() + 2 * unsigned_mod(tile, K::kStages) + (Which == Part::values);
    if (threadIdx.x % 32 == 0 && atomicAdd(count, 1) % kWarps == kWarps - 1)
      load<Which>(tile + K::kStages);
    __syncwarp();
  }

  KILN_INLINE void await_keys(Index tile) const {
    keys_full(unsigned_mod(tile, K::kStages)).wait(unsigned_div(tile, K::kStages) % 2);
  }
  KILN_INLINE void await_values(Index tile) const {
    values_full(unsigned_mod(tile, K::kStages)).wait(unsigned_div(tile, K::kStages) % 2);
  }

  /// A tile's softmax runs while the values of the one before are multiplied, and the warpgroups
  /// take turns at the tensor cores. All of them go through all of the block's tiles.
  KILN_INLINE void attend_overlapped() const {
    const Index group_top = top_ + group_in_team() * 64;
    const Index seen_by_all = visible_keys(k_, pair_, group_top);
    using Slab = QuerySlab<K, false>;
    Slab slab;
    slab.start(k_, pair_, group_top + warp_ % 4 * 16);
    queries_full(0).wait(0);
    if (tiles_ == 0) return slab.finish(k_);

    typename Slab::Scores scores;
    const auto soften = [&](Index tile) {
      pin<K::kTileKeys / 2>(scores[0]);
      leave<Part::keys>(tile);
      first_key(tile + 1) > seen_by_all ? slab.screen(first_key(tile), true, scores, scores)
                                        : slab.screen(first_key(tile), false, scores, scores);
      const Vec<f32, 2> decays = slab.raise_peaks(scores);
      KILN_LANES(kKeySteps) slab.exponentiate(scores, lane);
      pin<K::kTileKeys / 2>(scores[0]);
      return decays;
    };
    constexpr int kGroups = K::kThreads / 128;
    const int own = warp_ / 4;
    Weights weights;
    await_keys(0);
    start_scores(scores, 0, 0);
    wgmma_wait<0>();
    soften(0);
    KILN_LANES(kKeySteps) Slab::arrange(scores, lane, weights[lane]);
    if (own == kGroups - 1 && tiles_ > 1) pass_turn(0);
#pragma unroll 1
    for (Index tile = 1; tile < tiles_; ++tile) {
      await_keys(tile);
      await_values(tile - 1);
      await_turn(own);
      start_scores(scores, 0, tile);
      start_values(slab, tile - 1, weights);
      if (own + 1 < kGroups || tile + 1 < tiles_) pass_turn((own + 1) % kGroups);
      wgmma_wait<1>();
      const Vec<f32, 2> decays = soften(tile);
      finish_values(slab);
      pin<4 * kKeySteps>(weights[0]);
      leave<Part::values>(tile - 1);
      slab.decay_results(decays);
      KILN_LANES(kKeySteps) Slab::arrange(scores, lane, weights[lane]);
    }
    add_values(slab, tiles_ - 1, weights);
    slab.finish(k_);
  }

  template <bool Masked>
  KILN_INLINE void attend(int pass, const Reach& block) const {
    const Index group_top = top_ + pass * kPassQueries + group_in_team() * 64;
    const Reach group = kBlockQueries == 64 ? block : reach_of<64>(k_, pair_, group_top);
    QuerySlab<K, Masked> slab;
    slab.start(k_, pair_, group_top + warp_ % 4 * 16);
    queries_full(pass % 2).wait(pass / 2 % 2);
    for (Index tile = team(); tile < tiles_; tile += K::kTeams) {
      const Index first = first_key(tile);
      if (group.covers(first, first + K::kTileKeys)) {
        add_tile(slab, pass, tile, false);
      } else if (group.meets(first, first + K::kTileKeys)) {
        const bool is_flat = K::kSpans && !Masked && !group.scores(first, first + K::kTileKeys);
        is_flat ? add_flat_tile(slab, tile) : add_tile(slab, pass, tile, true);
      } else {  // A warp that ran ahead would leave a stage twice.
        await_keys(tile);
        if (kRefillsApart) leave<Part::keys>(tile);
        await_values(tile);
      }
      leave<kRefillsApart ? Part::values : Part::both>(tile);
    }
    if (pass + 2 < passes_) {
      __syncthreads();
      if (threadIdx.x == 0) load_queries(pass + 2);
      __syncwarp();
    }
    if constexpr (K::kTeams > 1) merge_teams(slab);
    if (team() == 0) slab.finish(k_);
  }

  /// The others leave what they have to the first team, in the place of the tiles.
  template <class Slab>
  KILN_INLINE void merge_teams(Slab& slab) const {
    static_assert(16 * Slab::kFours * (K::kThreads - kTeamThreads) <= kTilesEnd);
    const auto place_of = [](int other) {
      return dynamic_shared<f32>() +
             4 * ((other - 1) * Slab::kFours * kTeamThreads + threadIdx.x % kTeamThreads);
    };
    __syncthreads();
    if (team() > 0) slab.save(place_of(team()), 4 * kTeamThreads);
    __syncthreads();
    if (team() > 0) return;
    KILN_LANES(K::kTeams - 1) slab.merge(place_of(lane + 1), 4 * kTeamThreads);
  }

  template <class Scores>
  KILN_INLINE void start_scores(Scores& scores, int pass, Index tile) const {
    const u64 a = describe_rows<128>(queries(pass % 2) + group_in_team() * 64 * 128);
    const u64 b = describe_rows<128>(keys(unsigned_mod(tile, K::kStages)));
    wgmma_begin();
    KILN_UNROLL for (int d = 0; d < (K::kHeadSize + kDepth - 1) / kDepth; ++d) {
      K::wgmma(scores[0], a + d / 4 * (kQueryPanelSize / 16) + d % 4 * 2,
               b + d / 4 * (kPanelSize / 16) + d % 4 * 2, d > 0);
    }
    wgmma_commit();
  }

  /// `edge` says that some of the tile's keys may be hidden.
  template <class Slab>
  KILN_INLINE void add_tile(Slab& slab, int pass, Index tile, bool edge) const {
    typename Slab::Scores mask, scores;
    // With spans the mask is seldom read, and so gets no registers to arrive in early.
    if (!K::kSpans) slab.fetch_mask(k_, first_key(tile), edge, mask);
    await_keys(tile);
    start_scores(scores, pass, tile);
    wgmma_wait<0>();
    pin<K::kTileKeys / 2>(scores[0]);
    if (kRefillsApart) leave<Part::keys>(tile);

    Weights weights;
    if (K::kSpans) slab.fetch_mask(k_, first_key(tile), edge, mask);
    slab.admit(first_key(tile), edge, mask, scores);
    KILN_UNROLL for (int n = 0; n < kKeySteps; ++n) slab.weigh(scores, n, weights[n]);
    add_values(slab, tile, weights);
  }

  /// Queries that see only padding take the mean of all values, which needs no scores.
  template <class Slab>
  KILN_INLINE void add_flat_tile(Slab& slab, Index tile) const {
    Weights weights;
    KILN_UNROLL for (int n = 0; n < kKeySteps; ++n) slab.weigh_flat(first_key(tile), n, weights[n]);
    await_keys(tile);
    if (kRefillsApart) leave<Part::keys>(tile);
    add_values(slab, tile, weights);
  }

  template <class Slab>
  KILN_INLINE void add_values(Slab& slab, Index tile, Weights& weights) const {
    await_values(tile);
    start_values(slab, tile, weights);
    finish_values(slab);
  }

  template <class Slab>
  KILN_INLINE void start_values(Slab& slab, Index tile, Weights& weights) const {
    const u32 start = values(unsigned_mod(tile, K::kStages));
    const u64 v = kIsHalf ? describe_panels<K::kTileKeys>(start) : describe_rows<128>(start);
    pin<4 * kKeySteps>(weights[0]);
    pin<8 * Slab::kValueSteps>(slab.results[0]);
    wgmma_begin();
    KILN_UNROLL for (int n = 0; n < kKeySteps; ++n) {
      const int step = kIsHalf ? 128 * n : n / 4 * (kValuePanelSize / 16) + n % 4 * 2;
      K::wgmma_values(slab.results[0], weights[n], v + step);
    }
    wgmma_commit();
  }

  template <class Slab>
  KILN_INLINE static void finish_values(Slab& slab) {
    wgmma_wait<0>();
    pin<8 * Slab::kValueSteps>(slab.results[0]);
  }

  const K& k_;
  int warp_;
  Index pair_, top_;
  int passes_;
  Index begin_, tiles_;              ///< The first key of the first tile, and their number.
  Index scored_begin_, scored_end_;  ///< No query needs the keys outside, only their values.
};

template <class K>
KILN_INLINE void hopper_attention(const K& k) {
  HopperAttention<K>(k).run();
}

}  // namespace kiln
