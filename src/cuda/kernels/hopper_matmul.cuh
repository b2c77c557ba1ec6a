#pragma once

// Hopper's matrix product and convolution, for TF32, 16-bit floats, and 8-bit floats and integers.
//
// One thread feeds a ring of `kStages` stages through TMA, and `kGroups` warpgroups multiply. They
// work on a tile together, or as `kPingPong` = 2 teams on alternate tiles, so that one team's
// epilogue hides behind the other's products. Blocks are persistent, except where a cluster of
// `kSplitK` divides the depth of one tile. A cluster of `kMulticast` takes tiles that lie above one
// another, and loads each part of `b` once for all.
//
// It can take part in a handover: `hopper_prologue.cuh` and `hopper_norm.cuh` say how.

#include "hopper_epilogue.cuh"
#include "hopper_feed.cuh"
#include "hopper_prologue.cuh"

namespace kiln {

template <class K>
class HopperMatmul {
 public:
  KILN_INLINE explicit HopperMatmul(const K& kernel) : block_{kernel}, k_(kernel) {}

  KILN_INLINE void run() const {
    if (block_.warp == kFeedingWarp && elect_one()) prepare();
    __syncthreads();
    if (Block::kCluster > 1) meet_cluster();

    if (block_.warp >= kFeedingWarp) {
      if constexpr (kRationsRegisters) lower_registers<kFeedingRegisters>();
      if (block_.warp == kFeedingWarp && elect_one()) HopperFeed<K>(block_).run();
      if constexpr (K::kNormalizes) {
        if (block_.warp > kFeedingWarp) prepare_norms();
      }
      if (K::kSplitK > 1) {
        __syncwarp();
        if (K::kSumsInRing) meet_cluster();
        meet_cluster();
      }
    } else {
      if constexpr (kRationsRegisters) raise_registers<kMultiplyingRegisters>();
      consume();
    }
  }

 private:
  using Block = HopperBlock<K>;
  using Sums = typename Block::Sums;
  static constexpr int kFeedingWarp = Block::kConsumers / 32;
  static constexpr bool kRationsRegisters = K::kThreads == Block::kConsumers + 128;
  static constexpr int kFeedingRegisters = K::kNormalizes ? 56 : K::kGroups == 2 ? 40 : 32;
  static constexpr int kMultiplyingRegisters = (512 - kFeedingRegisters) / K::kGroups / 8 * 8;
  static constexpr int kRowBytes = Block::kRowBytes;

  KILN_INLINE void prepare() const {
    prefetch_map(k_.b_map);
    prefetch_map(k_.a_map);
    KILN_UNROLL for (int stage = 0; stage < K::kStages; ++stage) {
      block_.full(stage).init(1);
      block_.empty(stage).init(Block::kTeamWarps * K::kMulticast);
    }
    KILN_UNROLL for (int team = 0; team < K::kPingPong; ++team) {
      block_.turn(team).init(Block::kTeamWarps);
      if constexpr (K::kNormalizes) block_.table(team).init();
    }
    if (K::kSplitK > 1) {
      const int owned_runs = (Block::kRuns - block_.rank + K::kSplitK - 1) / K::kSplitK;
      block_.received().init(1);
      block_.received().arrive_expecting(owned_runs * K::kSplitK * Block::kConsumers * 32);
    }
    publish_barriers();
  }

  KILN_INLINE void prepare_norms() const {
    constexpr int kAbreast = kRationsRegisters ? 12 : 24;
    u32 turn = 0;
#pragma unroll 1
    for (int number = block_.first_tile(); number < block_.tile_count();
         number += block_.tiles_at_once(), ++turn) {
      const TilePlace tile = block_.tile_at(number);
      const auto norms = block_.table(turn % K::kPingPong);
      const u32 parity = turn / K::kPingPong % 2;
      norms.template fill<kAbreast>(k_, tile.top, tile.left, parity);
      if constexpr (K::kStoresNorm) {
        norms.await(parity);
        norms.store_norm(k_, tile.top,
                         tile.left / K::kTileN * K::kSplitK + block_.rank % K::kSplitK,
                         block_.tiles_across() * K::kSplitK);
      }
      norms.release();
    }
  }

  KILN_INLINE void release(int stage) const {
    if (threadIdx.x % 32 >= K::kMulticast) return;
    const Barrier empty = block_.empty(stage);
    K::kMulticast > 1 ? empty.arrive_in_block(threadIdx.x % 32) : empty.arrive();
  }

  /// The part of a stage's `b` for one instruction.
  KILN_INLINE u64 describe_b(int stage, int depth) const {
    const u32 start = block_.stage_b(stage);
    return K::kColumns == Columns::transposed ? describe_panels<K::kTileK>(start) + 128 * depth
                                              : describe_rows<kRowBytes>(start) + 2 * depth;
  }

  KILN_INLINE void multiply(Sums& sums, RingCursor<K>& cursor, TilePlace tile, int team) const {
    TileRewriter<K> rewriter(k_, tile.top, block_.slab_top(0), block_.first_step());
    int previous = 0;
#pragma unroll 1
    for (int i = 0; i < block_.step_count(); ++i, cursor.advance()) {
      block_.full(cursor.stage).wait(cursor.parity);
      rewriter.rewrite(cursor.slot() * Block::kPitchA);
      const int top = block_.slab_top(0) + cursor.shift * K::kShiftRows;
      const u64 a = describe_rows<kRowBytes>(block_.slot_a(cursor.slot()) + top * kRowBytes);
      wgmma_begin();
      KILN_UNROLL for (int depth = 0; depth < kRowBytes / 32; ++depth) {
        KILN_UNROLL for (int slab = 0; slab < Block::kSlabs; ++slab) {
          K::wgmma(sums[slab], a + slab * (64 * kRowBytes / 16) + 2 * depth,
                   describe_b(cursor.stage, depth), i > 0 || depth > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (i > 0) release(previous);
      previous = cursor.stage;
    }
    if (K::kPingPong > 1 && threadIdx.x % 32 == 0) block_.turn(1 - team).arrive();
    wgmma_wait<0>();
    KILN_UNROLL for (int slab = 0; slab < Block::kSlabs; ++slab) pin<K::kTileN / 2>(sums[slab]);
    release(previous);
  }

  KILN_INLINE void consume() const {
    const int team = block_.team();
    RingCursor<K> cursor;
    cursor.skip(team * K::kSteps);
    u32 turn_parity = team == 0 ? 1 : 0;
    bool waiting = K::kFixedSide;
    if (!waiting) await_inputs(k_);

    for (int number = block_.first_tile() + team * block_.tiles_at_once();
         number < block_.tile_count(); number += K::kPingPong * block_.tiles_at_once()) {
      const TilePlace tile = block_.tile_at(number);
      Sums sums;
      const HopperEpilogue<K> epilogue(block_, tile, sums);
      epilogue.run([&] {
        if (waiting) await_inputs(k_);
        waiting = false;
        if (K::kPingPong > 1) block_.turn(team).wait(turn_parity);
        multiply(sums, cursor, tile, team);
        if constexpr (K::kColumns != Columns::shuffled) epilogue.gather_runs();
        if constexpr (K::kNormalizes && K::kSplitK == 1) epilogue.normalize(turn_parity ^ team ^ 1);
      });
      if (K::kSplitK > 1) return;
      cursor.skip((K::kPingPong - 1) * K::kSteps);
      turn_parity ^= 1;
    }
  }

  const Block block_;
  const K& k_;
};

template <class K>
KILN_INLINE void hopper_matmul(const K& k) {
  HopperMatmul<K>(k).run();
}

}  // namespace kiln
