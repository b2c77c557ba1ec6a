#pragma once

// The one thread of `hopper_matmul` that fills the ring through TMA.
//
// The `kShifts` taps of a filter's row can share one tile of `a`, and read it `kShiftRows` rows
// further down each. A line of the image then has a few more *positions* than results: those of its
// padding, whose sums are dropped.

#include "hopper_block.cuh"

namespace kiln {

/// How a tile of `b` lies in its stage.
enum class Columns {
  /// A row for each column, in an order that makes a thread's sums runs of eight neighbours.
  shuffled,
  in_order,    ///< A row for each column.
  transposed,  ///< Panels of 64 columns, with a row for each step of the depth.
};

template <class K>
class HopperFeed {
 public:
  using Block = HopperBlock<K>;

  KILN_INLINE explicit HopperFeed(const Block& block) : block_(block), k_(block.k) {}

  KILN_INLINE void run() const {
    int early = K::kFixedB ? least(K::kStages, block_.step_count()) : 0;
    int number = block_.first_tile();
    Source tile = source_at(number);  // Its divisions need not follow the wait.
    if constexpr (K::kFixedB) load_early(tile, early);
    if (k_.overlap != Overlap::beside_prior) wait_for_prior_grid();

    RingCursor<K> cursor;
    for (;; tile = source_at(number)) {
      Depth depth(block_.first_step());
#pragma unroll 1
      for (int i = 0; i < block_.step_count(); i += K::kShifts, depth.advance()) {
        cursor.shift = 0;  // As it is anyway, which the compiler cannot see.
        KILN_UNROLL for (int shift = 0; shift < K::kShifts; ++shift, cursor.advance()) {
          if (i + shift >= early) {
            block_.empty(cursor.stage).wait(cursor.parity ^ 1);
            load_b(cursor.stage, tile, depth, shift);
          }
          if (shift == 0) load_a(cursor, tile, depth);
        }
      }
      early = 0;
      number += block_.tiles_at_once();
      if (number >= block_.tile_count()) break;
    }
    // A signal to a block that has exited is a fault, so this one stays until the last has come.
    if constexpr (K::kMulticast > 1) {
      for (int i = 0; i < K::kStages; ++i, cursor.advance())
        block_.empty(cursor.stage).wait(cursor.parity ^ 1);
    }
  }

 private:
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
  struct Source : TilePlace {
    int x = 0, y = 0, z = 0, image = 0, channel = 0;
  };

  KILN_INLINE Source source_at(Index number) const {
    Source source{block_.tile_at(number)};
    if constexpr (K::kWindowAxes > 0) {
      source.x = k_.corner_x(source.top);
      source.y = k_.corner_y(source.top);
      source.image = k_.image(source.top, source.batch);
      source.channel = k_.first_channel(source.top, source.batch);
    }
    if constexpr (K::kWindowAxes > 2) source.z = k_.corner_z(source.top);
    return source;
  }

  KILN_INLINE void load_a(RingCursor<K> cursor, const Source& from, Depth depth) const {
    const u32 to = block_.slot_a(cursor.slot());
    const Barrier done = block_.full(cursor.stage);
    const int in_image = from.channel + depth.channel;
    if constexpr (K::kWindowAxes == 3) {
      copy_voxels(to, done, k_.a_map, in_image, from.x, from.y, from.z, from.image,
                  k_.tap_x(depth.tap), k_.tap_y(depth.tap), k_.tap_z(depth.tap));
    } else if constexpr (K::kWindowAxes == 2) {
      copy_pixels(to, done, k_.a_map, in_image, from.x, from.y, from.image, k_.tap_x(depth.tap),
                  k_.tap_y(depth.tap));
    } else if constexpr (K::kBatched) {
      copy_tile(to, done, k_.a_map, depth.channel, from.top, k_.a_minor(from.batch),
                k_.a_major(from.batch));
    } else {
      copy_tile(to, done, k_.a_map, depth.channel, from.top);
    }
  }

  /// A shuffled `b` has the columns of all its matrices in a row.
  KILN_INLINE int first_column(TilePlace tile) const {
    return tile.batch * k_.columns() + tile.left;
  }

  KILN_INLINE void load_b(int stage, TilePlace tile, Depth depth, int shift) const {
    const u32 to = block_.stage_b(stage);
    const Barrier done = block_.full(stage);
    done.arrive_expecting((shift == 0 ? Block::kBytesA : 0) + Block::kBytesB);
    if constexpr (K::kColumns == Columns::shuffled) {
      const int share = K::kMulticast > 1 ? block_.rank : 0;
      copy_outer_tile<K::kMulticast>(
          to + share * (Block::kBytesB / K::kMulticast), done, k_.b_map, depth.in_b(shift),
          (first_column(tile) + share * (K::kTileN / K::kMulticast)) / 32);
    } else if constexpr (K::kColumns == Columns::in_order) {
      copy_tile(to, done, k_.b_map, depth.in_b(shift), tile.left, k_.b_minor(tile.batch),
                k_.b_major(tile.batch));
    } else {
      KILN_UNROLL for (int column = 0; column < K::kTileN; column += 64) {
        copy_tile(to + column * Block::kRowBytes, done, k_.b_map, tile.left + column,
                  depth.in_b(shift), k_.b_minor(tile.batch), k_.b_major(tile.batch));
      }
    }
  }

  /// Weights do not wait for the prior kernel: the first fill the ring, and the next the L2 cache.
  /// The blocks that need the same ones take turns at those, since they hold up the loads of `a`.
  KILN_INLINE void load_early(TilePlace tile, int count) const {
    constexpr int kMostPrefetched = 16;
    const int first = block_.first_step();
    for (int i = 0; i < count; ++i) load_b(i, tile, Depth(first + i), i % K::kShifts);
    if (K::kMulticast > 1 || K::kColumns != Columns::shuffled) return;
    const int sharers =
        least(block_.tiles_down(), ceil_div(block_.tiles_at_once(), block_.tiles_across()));
    const int end = least(block_.step_count(), count + kMostPrefetched * sharers);
#pragma unroll 1
    for (int i = count + unsigned_mod(tile.top / K::kTileM, sharers); i < end; i += sharers)
      prefetch_outer_tile(k_.b_map, Depth(first + i).in_b(i % K::kShifts), first_column(tile) / 32);
  }

  const Block& block_;
  const K& k_;
};

}  // namespace kiln
