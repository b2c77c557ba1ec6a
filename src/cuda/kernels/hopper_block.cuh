#pragma once

// What the warps of a block of `hopper_matmul` agree on: which tiles it takes, and where things lie
// in its shared memory.

#include "hopper_norm.cuh"

namespace kiln {

KILN_INLINE void meet_cluster() {
  arrive_in_cluster();
  wait_for_cluster();
}

struct TilePlace {
  int top, left, batch;
};

/// A place in the ring. Tiles of `a` have slots of their own, as many as make one free whenever the
/// stage of its first step is.
template <class K>
struct RingCursor {
  int stage = 0;
  u32 parity = 0;
  int own_slot = 0;
  int shift = 0;

  KILN_INLINE int slot() const { return K::kShifts > 1 ? own_slot : stage; }
  KILN_INLINE void advance() {
    if (++stage == K::kStages) {
      stage = 0;
      parity ^= 1;
    }
    if (K::kShifts > 1 && ++shift == K::kShifts) {
      shift = 0;
      if (++own_slot == K::kSlotsA) own_slot = 0;
    }
  }
  KILN_INLINE void skip(int count) {
    parity ^= (stage + count) / K::kStages % 2;
    stage = (stage + count) % K::kStages;
    own_slot = (own_slot + count / K::kShifts) % K::kSlotsA;
  }
};

template <class K>
struct HopperBlock {
  static constexpr int kConsumers = 128 * K::kGroups;
  static constexpr int kCluster = K::kSplitK * K::kMulticast;
  static constexpr int kTeamWarps = 4 * K::kGroups / K::kPingPong;
  static constexpr int kSlabs = K::kTileM / (16 * kTeamWarps);  ///< Of 64 rows, for each warpgroup.
  static constexpr int kRuns = kSlabs * K::kTileN / 16;         ///< Of eight columns, in a thread.
  using Sums = typename K::Sum[kSlabs][K::kTileN / 2];
  using Table = NormTable<K, K::kThreads - kConsumers - 32, kTeamWarps>;

  static constexpr int kRowBytes = sizeof(typename K::Element) * K::kTileK;
  static constexpr int kBytesA = (K::kTileM + (K::kShifts - 1) * K::kShiftRows) * kRowBytes;
  static constexpr int kPitchA = (kBytesA + 1023) / 1024 * 1024;
  static constexpr int kBytesB = K::kTileN * kRowBytes;
  static constexpr int kBarriers = K::kSlotsA * kPitchA + K::kStages * kBytesB;
  static constexpr int kTable = kBarriers + 256;
  static constexpr int kScratch =
      K::kSumsInRing ? 0 : kTable + (K::kNormalizes ? K::kPingPong * Table::kSize : 0);

  const K& k;
  u32 base = shared_address(dynamic_shared());
  int warp = shuffle(int(threadIdx.x / 32), 0);
  int rank = blockIdx.x % kCluster;

  KILN_INLINE u32 slot_a(int slot) const { return base + slot * kPitchA; }
  KILN_INLINE u32 stage_b(int stage) const { return slot_a(K::kSlotsA) + stage * kBytesB; }
  KILN_INLINE Barrier full(int stage) const { return {base + kBarriers + 8 * stage}; }
  KILN_INLINE Barrier empty(int stage) const { return full(K::kStages + stage); }
  KILN_INLINE Barrier turn(int team) const { return full(2 * K::kStages + team); }
  KILN_INLINE Barrier received() const { return turn(K::kPingPong); }
  KILN_INLINE Table table(int of_team) const {
    return {kTable + of_team * Table::kSize, turn(2 + 2 * of_team), turn(3 + 2 * of_team)};
  }
  /// Of a warp that multiplies.
  KILN_INLINE int team() const { return K::kPingPong > 1 ? warp / kTeamWarps : 0; }

  KILN_INLINE static int first_step_of(int rank) {
    return rank * (K::kSteps / K::kShifts) / K::kSplitK * K::kShifts;
  }
  KILN_INLINE int first_step() const { return K::kSplitK > 1 ? first_step_of(rank) : 0; }
  KILN_INLINE int step_count() const {
    return K::kSplitK > 1 ? first_step_of(rank + 1) - first_step() : K::kSteps;
  }

  KILN_INLINE Index tiles_down() const {
    return ceil_div(k.positions(), K::kTileM * K::kMulticast);
  }
  KILN_INLINE Index tiles_across() const { return ceil_div(k.columns(), K::kTileN); }
  KILN_INLINE int tile_count() const { return k.batches() * tiles_down() * tiles_across(); }
  KILN_INLINE int first_tile() const { return blockIdx.x / kCluster; }
  KILN_INLINE int tiles_at_once() const { return k.grid_size() / kCluster; }

  /// Neighbouring blocks share the larger operand, so that it comes from memory once.
  KILN_INLINE TilePlace tile_at(Index number) const {
    number = in_turn(k, number, tile_count());
    const bool downwards = k.rows() <= k.columns();
    const Index minor = take_digit(number, downwards ? tiles_down() : tiles_across());
    const Index major =
        K::kBatched ? take_digit(number, downwards ? tiles_across() : tiles_down()) : number;
    const int down = (downwards ? minor : major) * K::kMulticast + (K::kMulticast > 1 ? rank : 0);
    return {down * K::kTileM, int(downwards ? major : minor) * K::kTileN,
            K::kBatched ? int(number) : 0};
  }

  /// The first row, within a tile, of one of this warpgroup's slabs.
  KILN_INLINE int slab_top(int slab) const { return (warp % kTeamWarps / 4 * kSlabs + slab) * 64; }
};

}  // namespace kiln
