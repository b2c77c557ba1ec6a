#pragma once

// Hopper's matrix product and convolution, for TF32, 16-bit floats, and 8-bit floats and integers.
//
// One thread feeds a ring of `kStages` stages through TMA, and `kGroups` warpgroups
// multiply. They work on a tile together, or as `kPingPong` = 2 teams on alternate tiles, so that
// one team's epilogue hides behind the other's products. Blocks are persistent, except where a
// cluster of `kSplitK` divides the depth of one tile. A cluster of `kMulticast` takes tiles that
// lie above one another, and loads each part of `b` once for all.
//
// The `kShifts` taps of a filter's row can share one tile of `a`, and read it `kShiftRows` rows
// further down each. A line of the image then has a few more *positions* than results: those of its
// padding, whose sums are dropped.
//
// It can take part in a handover: `hopper_prologue.cuh` and `hopper_norm.cuh` say how.
//
// The map of `b` shuffles its rows so that a thread's sums are runs of eight neighbouring columns,
// which the epilogue takes straight from the registers.

#include "hopper_norm.cuh"
#include "hopper_prologue.cuh"

namespace kiln {

template <class K>
class HopperMatmul {
 public:
  KILN_INLINE explicit HopperMatmul(const K& kernel)
      : k_(kernel),
        base_(shared_address(dynamic_shared())),
        warp_(shuffle(int(threadIdx.x / 32), 0)),
        rank_(blockIdx.x % kCluster) {}

  KILN_INLINE void run() const {
    if (warp_ == kConsumers / 32 && elect_one()) {
      prefetch_map(k_.b_map);
      prefetch_map(k_.a_map);
      KILN_UNROLL for (int stage = 0; stage < K::kStages; ++stage) {
        full(stage).init(1);
        empty(stage).init(kTeamWarps * K::kMulticast);
      }
      KILN_UNROLL for (int team = 0; team < K::kPingPong; ++team) turn(team).init(kTeamWarps);
      if constexpr (K::kNormalizes) table().init();
      if (K::kSplitK > 1) {
        received().init(1);
        received().arrive_expecting((kRuns - rank_ + K::kSplitK - 1) / K::kSplitK * K::kSplitK *
                                    kConsumers * 32);
      }
      publish_barriers();
    }
    __syncthreads();
    if (kCluster > 1) meet_cluster();

    if (warp_ >= kConsumers / 32) {
      if constexpr (kRationsRegisters) lower_registers<K::kGroups == 2 ? 40 : 32>();
      if (warp_ == kConsumers / 32 && elect_one()) produce();
      if constexpr (K::kNormalizes) {
        if (warp_ > kConsumers / 32) prepare_norms();
      }
      if (K::kSplitK > 1) {
        __syncwarp();
        if (K::kSumsInRing) meet_cluster();
        meet_cluster();
      }
    } else {
      if constexpr (kRationsRegisters) raise_registers<K::kGroups == 2 ? 232 : 160>();
      consume();
    }
  }

 private:
  using Sums = typename K::Sum[K::kTileN / 2];
  using Side = typename K::Side;
  static constexpr int kConsumers = 128 * K::kGroups;
  static constexpr bool kRationsRegisters = K::kThreads == kConsumers + 128;
  static constexpr int kCluster = K::kSplitK * K::kMulticast;
  static constexpr int kTeamWarps = 4 * K::kGroups / K::kPingPong;
  static constexpr int kSlabs = K::kTileM / (16 * kTeamWarps);  ///< Of 64 rows, for each warpgroup.
  static constexpr int kWidth = K::kResultWidth;
  static constexpr int kRowBytes = sizeof(typename K::Element) * K::kTileK;
  static constexpr int kBytesA = (K::kTileM + (K::kShifts - 1) * K::kShiftRows) * kRowBytes;
  static constexpr int kPitchA = (kBytesA + 1023) / 1024 * 1024;
  static constexpr int kBytesB = K::kTileN * kRowBytes;
  static constexpr int kBarriers = K::kSlotsA * kPitchA + K::kStages * kBytesB;
  using Table = NormTable<K, K::kThreads - kConsumers - 32, kTeamWarps>;
  static constexpr int kTable = kBarriers + 256;
  static constexpr int kScratch = K::kSumsInRing ? 0 : kTable + (K::kNormalizes ? Table::kSize : 0);
  /// Runs of eight columns that a thread holds, and how many have their side inputs on the way.
  static constexpr int kRuns = kSlabs * K::kTileN / 16;
  static constexpr int kAhead = kRuns < K::kAhead ? kRuns : K::kAhead;

  /// A place in the ring. Tiles of `a` have slots of their own, as many as make one free whenever
  /// the stage of its first step is.
  struct Cursor {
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

  struct Tile {
    int top;
    int left;
  };

  KILN_INLINE static void meet_cluster() {
    arrive_in_cluster();
    wait_for_cluster();
  }

  KILN_INLINE u32 slot_a(int slot) const { return base_ + slot * kPitchA; }
  KILN_INLINE u32 stage_b(int stage) const { return slot_a(K::kSlotsA) + stage * kBytesB; }
  KILN_INLINE Barrier full(int stage) const { return {base_ + kBarriers + 8 * stage}; }
  KILN_INLINE Barrier empty(int stage) const { return full(K::kStages + stage); }
  KILN_INLINE Barrier turn(int team) const { return full(2 * K::kStages + team); }
  KILN_INLINE Barrier received() const { return turn(K::kPingPong); }
  KILN_INLINE Table table() const { return {kTable, turn(2), turn(3)}; }

  KILN_INLINE static int first_step_of(int rank) {
    return rank * (K::kSteps / K::kShifts) / K::kSplitK * K::kShifts;
  }
  KILN_INLINE int first_step() const { return K::kSplitK > 1 ? first_step_of(rank_) : 0; }
  KILN_INLINE int step_count() const {
    return K::kSplitK > 1 ? first_step_of(rank_ + 1) - first_step() : K::kSteps;
  }

  /// The row of the result at a position, or one past the last.
  KILN_INLINE int row_at(Index position) const {
    if constexpr (K::kShifts > 1) {
      const Index x = take_digit(position, k_.line_positions());
      return x < k_.line_results() ? position * k_.line_results() + x : k_.rows();
    }
    return position;
  }

  KILN_INLINE Index tiles_down() const {
    return ceil_div(k_.positions(), K::kTileM * K::kMulticast);
  }
  KILN_INLINE Index tiles_across() const { return ceil_div(k_.columns(), K::kTileN); }
  KILN_INLINE int tile_count() const { return tiles_down() * tiles_across(); }

  /// Neighbouring blocks share the larger operand, so that it comes from memory once.
  KILN_INLINE Tile tile_at(Index number) const {
    number = in_turn(k_, number, tile_count());
    const bool downwards = k_.rows() <= k_.columns();
    const Index minor = take_digit(number, downwards ? tiles_down() : tiles_across());
    const int down = (downwards ? minor : number) * K::kMulticast + (K::kMulticast > 1 ? rank_ : 0);
    return {down * K::kTileM, int(downwards ? number : minor) * K::kTileN};
  }

  /// Where a tile of `a` lies along the depth. Each tap of a filter starts a new one, unless it
  /// shares that of the tap before. One thread feeds the whole block, so this is counted, not
  /// divided out.
  struct Depth {
    int tap, channel;

    KILN_INLINE explicit Depth(int step)
        : tap(step / K::kShifts / K::kStepsPerTap * K::kShifts),
          channel(step / K::kShifts % K::kStepsPerTap * K::kTileK) {}
    KILN_INLINE int in_b(int shift) const { return (tap + shift) * K::kChannels + channel; }
    KILN_INLINE void advance() {
      channel += K::kTileK;
      if (K::kWindowAxes > 0 && channel == K::kStepsPerTap * K::kTileK) {
        channel = 0;
        tap += K::kShifts;
      }
    }
  };

  /// A tile, and where the window of its first row begins.
  struct Source : Tile {
    int x = 0, y = 0, z = 0, image = 0;
  };

  KILN_INLINE Source source_at(Index number) const {
    Source source{tile_at(number)};
    if constexpr (K::kWindowAxes > 0) {
      source.x = k_.corner_x(source.top);
      source.y = k_.corner_y(source.top);
      source.image = k_.image(source.top);
    }
    if constexpr (K::kWindowAxes > 2) source.z = k_.corner_z(source.top);
    return source;
  }

  KILN_INLINE void load_a(Cursor cursor, const Source& from, Depth depth) const {
    const u32 to = slot_a(cursor.slot());
    if constexpr (K::kWindowAxes == 3) {
      copy_voxels(to, full(cursor.stage), k_.a_map, depth.channel, from.x, from.y, from.z,
                  from.image, k_.tap_x(depth.tap), k_.tap_y(depth.tap), k_.tap_z(depth.tap));
    } else if constexpr (K::kWindowAxes == 2) {
      copy_pixels(to, full(cursor.stage), k_.a_map, depth.channel, from.x, from.y, from.image,
                  k_.tap_x(depth.tap), k_.tap_y(depth.tap));
    } else {
      copy_tile(to, full(cursor.stage), k_.a_map, depth.channel, from.top);
    }
  }

  KILN_INLINE void load_b(int stage, Tile tile, Depth depth, int shift) const {
    const int share = K::kMulticast > 1 ? rank_ : 0;
    full(stage).arrive_expecting((shift == 0 ? kBytesA : 0) + kBytesB);
    copy_outer_tile<K::kMulticast>(stage_b(stage) + share * (kBytesB / K::kMulticast), full(stage),
                                   k_.b_map, depth.in_b(shift),
                                   (tile.left + share * (K::kTileN / K::kMulticast)) / 32);
  }

  /// Weights do not wait for the prior kernel: the first fill the ring, and the next the L2 cache.
  /// The blocks that need the same ones take turns at those, since they hold up the loads of `a`.
  KILN_INLINE void load_early(Tile tile, int count) const {
    constexpr int kMostPrefetched = 16;
    for (int i = 0; i < count; ++i) load_b(i, tile, Depth(first_step() + i), i % K::kShifts);
    if (K::kMulticast > 1) return;
    const int sharers = least(tiles_down(), ceil_div(k_.grid_size() / kCluster, tiles_across()));
    const int end = least(step_count(), count + kMostPrefetched * sharers);
#pragma unroll 1
    for (int i = count + unsigned_mod(tile.top / K::kTileM, sharers); i < end; i += sharers)
      prefetch_outer_tile(k_.b_map, Depth(first_step() + i).in_b(i % K::kShifts), tile.left / 32);
  }

  KILN_INLINE void produce() const {
    int early = K::kFixedB ? least(K::kStages, step_count()) : 0;
    int number = blockIdx.x / kCluster;
    Source tile = source_at(number);  // Its divisions need not follow the wait.
    if constexpr (K::kFixedB) load_early(tile, early);
    if (k_.overlap != Overlap::beside_prior) wait_for_prior_grid();

    Cursor cursor;
    for (;; tile = source_at(number)) {
      Depth depth(first_step());
#pragma unroll 1
      for (int i = 0; i < step_count(); i += K::kShifts, depth.advance()) {
        cursor.shift = 0;  // As it is anyway, which the compiler cannot see.
        KILN_UNROLL for (int shift = 0; shift < K::kShifts; ++shift, cursor.advance()) {
          if (i + shift >= early) {
            empty(cursor.stage).wait(cursor.parity ^ 1);
            load_b(cursor.stage, tile, depth, shift);
          }
          if (shift == 0) load_a(cursor, tile, depth);
        }
      }
      early = 0;
      number += k_.grid_size() / kCluster;
      if (number >= tile_count()) break;
    }
    // A signal to a block that has exited is a fault, so this one stays until the last has come.
    if constexpr (K::kMulticast > 1) {
      for (int i = 0; i < K::kStages; ++i, cursor.advance())
        empty(cursor.stage).wait(cursor.parity ^ 1);
    }
  }

  KILN_INLINE void prepare_norms() const {
    static_assert(K::kPingPong == 1);
    const Table norms = table();
    u32 parity = 0;
#pragma unroll 1
    for (int number = blockIdx.x / kCluster; number < tile_count();
         number += k_.grid_size() / kCluster, parity ^= 1) {
      const Tile tile = tile_at(number);
      norms.template fill<kRationsRegisters ? 6 : 24>(k_, tile.top, tile.left, parity);
      if constexpr (K::kStoresNorm) {
        norms.await(parity);
        norms.store_norm(k_, tile.top, tile.left / K::kTileN * K::kSplitK + rank_ % K::kSplitK,
                         tiles_across() * K::kSplitK);
      }
      norms.release();
    }
  }

  KILN_INLINE void release(int stage) const {
    if (threadIdx.x % 32 >= K::kMulticast) return;
    K::kMulticast > 1 ? empty(stage).arrive_in_block(threadIdx.x % 32) : empty(stage).arrive();
  }

  /// The first row, within a tile, of this warpgroup's slab; and of this thread's, which also has
  /// the row eight below.
  KILN_INLINE int slab_top(int slab) const { return (warp_ % kTeamWarps / 4 * kSlabs + slab) * 64; }
  KILN_INLINE int own_row(int slab) const {
    return slab_top(slab) + warp_ % 4 * 16 + threadIdx.x % 32 / 4;
  }

  KILN_INLINE void multiply(Sums (&sums)[kSlabs], Cursor& cursor, Tile tile, int team) const {
    TileRewriter<K> rewriter(k_, tile.top, slab_top(0), first_step());
    int previous = 0;
#pragma unroll 1
    for (int i = 0; i < step_count(); ++i, cursor.advance()) {
      full(cursor.stage).wait(cursor.parity);
      rewriter.rewrite(cursor.slot() * kPitchA);
      const int top = slab_top(0) + cursor.shift * K::kShiftRows;
      const u64 a = describe_rows<kRowBytes>(slot_a(cursor.slot()) + top * kRowBytes);
      const u64 b = describe_rows<kRowBytes>(stage_b(cursor.stage));
      wgmma_begin();
      KILN_UNROLL for (int depth = 0; depth < kRowBytes / 32; ++depth) {
        KILN_UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
          K::wgmma(sums[slab], a + slab * (64 * kRowBytes / 16) + 2 * depth, b + 2 * depth,
                   i > 0 || depth > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (i > 0) release(previous);
      previous = cursor.stage;
    }
    if (K::kPingPong > 1 && threadIdx.x % 32 == 0) turn(1 - team).arrive();
    wgmma_wait<0>();
    KILN_UNROLL for (int slab = 0; slab < kSlabs; ++slab) pin<K::kTileN / 2>(sums[slab]);
    release(previous);
  }

  KILN_INLINE Side fetch(int position, int column) const {
    return k_.fetch(0, least(row_at(position), k_.rows() - 1),
                    unsigned_div(least(column, k_.columns() - kWidth), kWidth));
  }

  KILN_INLINE void finish(int position, int column, const Vec<f32, kWidth>& values,
                          const Side& side, Suspicion* suspicion = nullptr) const {
    const int row = row_at(position);
    const bool has_whole_tiles = K::kShifts == 1 && k_.rows() % (K::kTileM * K::kMulticast) == 0;
    const bool inside = (has_whole_tiles || row < k_.rows()) &&
                        (k_.columns() % K::kTileN == 0 || column < k_.columns());
    const auto store = [&] {
      return k_.finish(0, row, unsigned_div(column, kWidth), values, side, {suspicion, inside});
    };
    if constexpr (K::kMeasures) {
      if (suspicion != nullptr) return store_moments(k_, row, column, store(), inside);
    }
    if (inside || suspicion != nullptr) store();
  }

  // Runs go down a tile first, so that neighbours share their bias.
  KILN_INLINE int run_row(int run) const { return own_row(run / 2 % kSlabs) + run % 2 * 8; }
  KILN_INLINE int run_column(int run) const {
    return run / (2 * kSlabs) * 32 + threadIdx.x % 4 * 8;
  }
  KILN_INLINE static auto& sum_at(auto& sums, int run, int lane) {
    return sums[run / 2 % kSlabs][run / (2 * kSlabs) * 16 + lane / 2 * 4 + run % 2 * 2 + lane % 2];
  }
  KILN_INLINE static Vec<f32, 8> run_of(const Sums (&sums)[kSlabs], int run) {
    Vec<f32, 8> values;
    KILN_LANES(8) values[lane] = sum_at(sums, run, lane);
    return values;
  }

  KILN_INLINE void normalize(Sums (&sums)[kSlabs], u32 parity) const {
    const Table norms = table();
    norms.await(parity);
    KILN_UNROLL for (int run = 0; run < kRuns; ++run) {
      const Vec<f32, 8> x = norms.normalized(run_row(run), run_column(run), run_of(sums, run));
      KILN_LANES(8) sum_at(sums, run, lane) = x[lane];
    }
    norms.release();
  }

  KILN_INLINE void consume() const {
    const int team = warp_ / kTeamWarps;
    const int stride = k_.grid_size() / kCluster;
    Cursor cursor;
    cursor.skip(team * K::kSteps);
    u32 turn_parity = team == 0 ? 1 : 0;
    bool waiting = K::kFixedSide;
    if (!waiting) await_inputs(k_);

    for (int number = blockIdx.x / kCluster + team * stride; number < tile_count();
         number += K::kPingPong * stride) {
      const Tile tile = tile_at(number);
      Sums sums[kSlabs];
      const auto compute = [&] {
        if (waiting) await_inputs(k_);
        waiting = false;
        if (K::kPingPong > 1) turn(team).wait(turn_parity);
        multiply(sums, cursor, tile, team);
        if constexpr (K::kNormalizes && K::kSplitK == 1) normalize(sums, turn_parity ^ 1);
      };
      if constexpr (K::kSplitK > 1) {
        finish_split(tile, sums, compute);
        return;
      } else if constexpr (kWidth == 8) {
        finish_runs(tile, sums, compute);
      } else {
        compute();
        finish_ragged(tile, sums);
      }
      cursor.skip((K::kPingPong - 1) * K::kSteps);
      turn_parity ^= 1;
    }
  }

  template <class Multiply>
  KILN_INLINE void finish_runs(Tile tile, const Sums (&sums)[kSlabs], Multiply compute) const {
    constexpr int kBatch = 2 * kSlabs < kAhead ? 2 * kSlabs : kAhead;
    const auto fetch_run = [&](int run) {
      return fetch(tile.top + run_row(run), tile.left + run_column(run));
    };
    Side sides[kRuns];
    KILN_UNROLL for (int run = 0; run < kAhead; ++run) sides[run] = fetch_run(run);
    compute();
    Suspicion suspicion;
    KILN_UNROLL for (int first = 0; first < kRuns; first += kBatch) {
      KILN_UNROLL for (int run = first; run < first + kBatch; ++run) {
        finish(tile.top + run_row(run), tile.left + run_column(run), run_of(sums, run), sides[run],
               &suspicion);
      }
      KILN_UNROLL for (int run = first + kAhead; run < first + kAhead + kBatch; ++run) {
        if (run < kRuns) sides[run] = fetch_run(run);
      }
    }
    settle<kRuns>(
        suspicion, [&](int run) { return run_of(sums, run); },
        [&](int run, const Vec<f32, 8>& values) {
          finish(tile.top + run_row(run), tile.left + run_column(run), values, fetch_run(run));
        });
  }

  /// Rows that are not whole runs go through shared memory, so that a warp still stores along one.
  /// Each row's stores lag by a few columns, to begin where a 32-byte sector of a dense result
  /// does.
  KILN_INLINE void finish_ragged(Tile tile, const Sums (&sums)[kSlabs]) const {
    constexpr int kPitch = 44;  // The run before, 32 columns, and a gap that spreads the banks.
    constexpr int kPerRow = 32 / kWidth;
    const int place = threadIdx.x % 32;
    f32* patch = reinterpret_cast<f32*>(dynamic_shared() + kScratch) + warp_ * 16 * kPitch;
    KILN_UNROLL for (int run = 0; run < kRuns + 2 * kSlabs; run += 2) {
      KILN_UNROLL for (int half = 0; half < 2; ++half) {
        const int start = (half * 8 + place / 4) * kPitch;
        if (run >= 2 * kSlabs && place % 4 == 3)
          store<8>(patch, start, run_of(sums, run - 2 * kSlabs + half));
        if (run < kRuns) store<8>(patch, start + 8 + place % 4 * 8, run_of(sums, run + half));
      }
      __syncwarp();
      const int top = tile.top + run_row(run) - place / 4;
#pragma unroll 8
      for (int row = place / kPerRow; row < 16; row += kWidth) {
        const int offset = place % kPerRow * kWidth - u32(top + row) * (k_.columns() % 8) % 8;
        const int column = run / (2 * kSlabs) * 32 + offset;
        if ((run >= 2 * kSlabs || column >= 0) && (run < kRuns || column < K::kTileN)) {
          finish(top + row, tile.left + column, load<kWidth>(patch, row * kPitch + 8 + offset),
                 fetch(top + row, tile.left + column));
        }
      }
      __syncwarp();
    }
  }

  /// The blocks of the cluster own the runs in turn. Each thread sends its sums for a run to its
  /// counterpart in the owner, which adds them up in a fixed order. With `kSumsInRing` they take
  /// the place of the stages, once all blocks are done with those.
  template <class Multiply>
  KILN_INLINE void finish_split(Tile tile, const Sums (&sums)[kSlabs], Multiply compute) const {
    constexpr int kOwned = (kRuns + K::kSplitK - 1) / K::kSplitK;
    const auto slot = [&](int owned, int sender, int half) {
      return kScratch +
             16 * (((owned * K::kSplitK + sender) * 2 + half) * kConsumers + threadIdx.x);
    };
    const auto owned_run = [&](int i) { return i * K::kSplitK + rank_; };
    Side sides[kOwned];
    KILN_UNROLL for (int i = 0; i < kOwned; ++i) {
      const int run = owned_run(i);
      sides[i] = fetch(tile.top + run_row(run), tile.left + run_column(run));
    }
    compute();
    if (K::kSumsInRing) meet_cluster();
    KILN_UNROLL for (int run = 0; run < kRuns; ++run) {
      const Vec<f32, 8> x = run_of(sums, run);
      send(run % K::kSplitK, base_ + slot(run / K::kSplitK, rank_, 0), received(), x[0], x[1], x[2],
           x[3]);
      send(run % K::kSplitK, base_ + slot(run / K::kSplitK, rank_, 1), received(), x[4], x[5], x[6],
           x[7]);
    }
    received().wait(0);
    arrive_in_cluster();

    Vec<f32, 8> totals[kOwned] = {};
    KILN_UNROLL for (int i = 0; i < kOwned; ++i) {
      if (owned_run(i) >= kRuns) break;
      KILN_UNROLL for (int part = 0; part < 2 * K::kSplitK; ++part) {
        const auto x = load<4>(
            reinterpret_cast<const f32*>(dynamic_shared() + slot(i, part / 2, part % 2)), 0);
        KILN_LANES(4) totals[i][part % 2 * 4 + lane] += x[lane];
      }
      if constexpr (K::kNormalizes) {
        if (i == 0) table().await(0);
        totals[i] = table().normalized(run_row(owned_run(i)), run_column(owned_run(i)), totals[i]);
      }
    }
    const auto store = [&](Suspicion* suspicion) {
      KILN_UNROLL for (int i = 0; i < kOwned; ++i) {
        const int run = owned_run(i);
        if (run < kRuns)
          finish(tile.top + run_row(run), tile.left + run_column(run), totals[i], sides[i],
                 suspicion);
      }
    };
    store_and_settle(store);
    wait_for_cluster();  // No block exits while its sums are on their way.
  }

  const K& k_;
  u32 base_;
  int warp_;
  int rank_;  ///< In the cluster.
};

template <class K>
KILN_INLINE void hopper_matmul(const K& k) {
  HopperMatmul<K>(k).run();
}

}  // namespace kiln
