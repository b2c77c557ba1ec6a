#pragma once

// A convolution of few channels. An implicit matrix product fetches each pixel once for every tap,
// in pieces too small for the memory system. Here a block fetches the patch under its tile of
// results once, and tensor cores read the taps from there. Blocks are persistent, and keep their
// filters in shared memory.
//
// The patch is `kTapsZ` planes of rows of pixels, with `kPixel` elements from one pixel to the
// next. With channels in whole runs of 16 bytes, `ldmatrix` reads it. With fewer (`kThin`), what a
// row of the filter meets is one stretch of `kRowWords` words, which threads read one by one.
// A block that `kLoadsAhead` fetches its next patch into registers while it multiplies.
//
// Narrow groups, of `kGroupSize` channels and as many filters, go side by side: a block takes the
// channels of its own filters, and the weights between different groups are zeros.

#include "kernel.cuh"

namespace kiln {

template <class K>
class PatchConv {
 public:
  KILN_INLINE explicit PatchConv(const K& k) : k_(k) {}

  KILN_INLINE void run() const {
    const Index left = Index(blockIdx.x % K::kColumnTiles) * K::kTileN;
    if (!K::kFixedWeights) await_inputs(k_);
    if (K::kThin || kOddRuns) {
      for (int i = threadIdx.x; i < K::kSharedSize / 16; i += K::kThreads)
        dynamic_shared<Packed<u32, 4>>()[i] = {};
      __syncthreads();
    }
    load_filters(left);
    if (K::kFixedWeights) await_inputs(k_);

    const Index stride = k_.grid_size() / K::kColumnTiles;
    Pixels next;
    if constexpr (K::kLoadsAhead) fetch_patch(blockIdx.x / K::kColumnTiles, next);
    for (Index number = blockIdx.x / K::kColumnTiles; number < tile_count(); number += stride) {
      const Tile tile = tile_at(number);
      if constexpr (K::kLoadsAhead) {
        KILN_LANES(kOwnPixels) put_pixel(lane * K::kThreads + threadIdx.x, next[lane]);
        fetch_patch(number + stride, next);
      } else {
        load_patch(tile, K::kSideBySide ? left / kRun : 0);
      }
      __syncthreads();
      Sums sums = {};
      multiply(sums);
      if constexpr (K::kGroupSize < K::kChannels) keep_groups_apart(sums);
      __syncthreads();
      finish(sums, tile.image, tile.y, tile.x, left);
    }
  }

 private:
  using T = typename K::Element;
  using Sums = f32[2][K::kTileN / 8][4];  ///< A warp has two slabs of 16 pixels.
  static constexpr int kRun = 16 / sizeof(T);
  static constexpr int kWord = 4 / sizeof(T);
  static constexpr int kTileHeight = K::kThreads / K::kTileWidth;
  static constexpr int kFilterRows = K::kTapsZ * K::kTapsY;
  static constexpr int kFilterSize = kFilterRows * K::kTapsX * K::kChannels;
  static constexpr int kWords = K::kThin ? kFilterRows * K::kRowWords : kFilterSize / kWord;
  static constexpr bool kOddRuns = kWords % 8 != 0;
  static constexpr int kSteps = (kWords + 7) / 8;
  static constexpr int kFilterPitch = (2 * kSteps + 1) * kRun;  // Spreads filters over the banks.

  static constexpr int kPixels = K::kTapsZ * K::kPatchHeight * K::kPatchWidth;
  static constexpr int kOwnPixels = (kPixels + K::kThreads - 1) / K::kThreads;
  using Pixel = Vec<f32, K::kThin ? K::kChannels : 1>;
  using Pixels = Pixel[kOwnPixels];

  struct Tile {
    Index image, y, x;
  };

  KILN_INLINE Index across() const { return ceil_div(k_.width(), K::kTileWidth); }
  KILN_INLINE Index down() const { return ceil_div(k_.height(), kTileHeight); }
  KILN_INLINE Index tile_count() const { return k_.images() * down() * across(); }
  KILN_INLINE Tile tile_at(Index number) const {
    Index image = in_turn(k_, number, tile_count());
    const Index x = take_digit(image, across()) * K::kTileWidth;
    const Index y = take_digit(image, down()) * kTileHeight;
    return {image, y, x};
  }

  KILN_INLINE static T* filters() { return dynamic_shared<T>(); }
  KILN_INLINE static T* patch() { return filters() + K::kTileN * kFilterPitch; }

  /// As in `WarpTile`, filters are shuffled such that a thread's sums are of eight neighbours.
  KILN_INLINE static int row_of_filter(int n) {
    return n / 32 * 32 + n % 8 / 2 * 8 + n % 32 / 8 * 2 + n % 2;
  }
  /// Where a row of the filter begins in the patch.
  KILN_INLINE static int row_offset(int row) {
    return (row / K::kTapsY * K::kPatchHeight + row % K::kTapsY * K::kDilationY) * K::kPatchPitch;
  }
  KILN_INLINE static int tap_offset(int tap) {
    return row_offset(tap / K::kTapsX) + tap % K::kTapsX * K::kDilationX * K::kPixel;
  }
  /// The first pixel of one of this warp's slabs, within the tile.
  KILN_INLINE static int slab_x(int slab) {
    return (threadIdx.x / 32 * 32 + slab * 16) % K::kTileWidth;
  }
  KILN_INLINE static int slab_y(int slab) {
    return (threadIdx.x / 32 * 32 + slab * 16) / K::kTileWidth;
  }

  /// Loads `Count` things in batches, so that many are in flight.
  template <int Count, int Batch, class Load, class Store>
  KILN_INLINE static void copy(Load load, Store store) {
    constexpr int kEach = (Count + K::kThreads - 1) / K::kThreads;
    constexpr int kAtOnce = (kEach - 1) / ((kEach - 1) / Batch + 1) + 1;
#pragma unroll 1
    for (int first = threadIdx.x; first < Count; first += kAtOnce * K::kThreads) {
      decltype(load(0, true)) values[kAtOnce];
      KILN_UNROLL for (int i = 0; i < kAtOnce; ++i) values[i] =
          load(first + i * K::kThreads, first + i * K::kThreads < Count);
      KILN_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * K::kThreads < Count) store(first + i * K::kThreads, values[i]);
      }
    }
  }

  KILN_INLINE void load_filters(Index left) const {
    if constexpr (K::kThin) {
      constexpr int kRow = K::kTapsX * K::kChannels;
      copy<K::kTileN * kFilterRows, 48 / kRow + 1>(
          [&](u32 i, bool valid) {
            const Index row = left * kFilterRows + Index(i);
            Vec<f32, kRow> values;
            KILN_LANES(kRow)
              values[lane] =
                  k_.weights(row * kRow + lane, valid && row < K::kFilters * kFilterRows)[0];
            return values;
          },
          [&](u32 i, const Vec<f32, kRow>& values) {
            T* row = filters() + row_of_filter(i / kFilterRows) * kFilterPitch +
                     i % kFilterRows * K::kRowWords * kWord;
            KILN_LANES(kRow)
              store<1>(row, lane / K::kChannels * K::kPixel + lane % K::kChannels, {values[lane]});
          });
    } else {
      constexpr int kWidth = K::kWeightWidth;
      const Index first = left * kFilterSize / kWidth;
      copy<K::kTileN * kFilterSize / kWidth, 9>(
          [&](int i, bool valid) {
            return k_.weights(first + i, valid && first + i < K::kFilters * kFilterSize / kWidth);
          },
          [&](u32 i, const Vec<f32, kWidth>& values) {
            store<kWidth>(filters() + row_of_filter(i * kWidth / kFilterSize) * kFilterPitch,
                          i * kWidth % kFilterSize, values);
          });
    }
  }

  /// Calls `with_source(z, y, x, whether that is inside the image)` for a pixel of a tile's patch.
  KILN_INLINE void visit(Tile tile, u32 pixel, auto with_source) const {
    const u32 row = pixel / K::kPatchWidth;
    const Index y =
        tile.y * K::kStrideY - k_.top() + Index(K::kTapsZ == 1 ? row : row % K::kPatchHeight);
    const Index x = tile.x * K::kStrideX - k_.left() + Index(pixel % K::kPatchWidth);
    with_source(K::kTapsZ == 1 ? 0 : row / K::kPatchHeight, y, x,
                y >= 0 && y < k_.input_height() && x >= 0 && x < k_.input_width());
  }
  KILN_INLINE static T* place_of(u32 pixel) {
    return patch() + pixel / K::kPatchWidth * K::kPatchPitch + pixel % K::kPatchWidth * K::kPixel;
  }

  KILN_INLINE Pixel fetch_pixel(Tile tile, u32 pixel, bool valid) const {
    Pixel values;
    visit(tile, pixel, [&](Index z, Index y, Index x, bool inside) {
      KILN_LANES(K::kChannels) values[lane] = k_.x(tile.image, z, y, x, lane, valid && inside)[0];
    });
    return values;
  }
  KILN_INLINE void put_pixel(u32 pixel, const Pixel& values) const {
    if (pixel >= kPixels) return;
    KILN_LANES(K::kChannels) store<1>(place_of(pixel), lane, k_.round_x({values[lane]}));
  }
  KILN_INLINE void fetch_patch(Index number, Pixels& pixels) const {
    const Tile tile = tile_at(number);
    KILN_LANES(kOwnPixels) {
      const u32 pixel = lane * K::kThreads + threadIdx.x;
      pixels[lane] = fetch_pixel(tile, pixel, number < tile_count() && pixel < kPixels);
    }
  }

  KILN_INLINE void load_patch(Tile tile, Index first_run) const {
    if constexpr (K::kThin) {
      copy<kPixels, 24 / K::kChannels>(
          [&](u32 pixel, bool valid) { return fetch_pixel(tile, pixel, valid); },
          [&](u32 pixel, const Pixel& values) { put_pixel(pixel, values); });
    } else {
      constexpr int kRuns = K::kChannels / kRun;
#pragma unroll 4
      for (u32 i = threadIdx.x; i < kPixels * kRuns; i += K::kThreads) {
        visit(tile, i / kRuns, [&](Index z, Index y, Index x, bool inside) {
          cp_async_16(place_of(i / kRuns) + i % kRuns * kRun,
                      k_.run(tile.image, z, y, x, first_run + i % kRuns),
                      inside && k_.has_plane(tile.image, z));
        });
      }
      cp_async_commit();
      cp_async_wait<0>();
    }
  }

  KILN_INLINE static void round(u32 (&words)[4]) {
    if constexpr (!is_half<T>)
      KILN_LANES(4) words[lane] = to_tf32(bitcast<f32, u32>(words[lane]));
  }

  /// The left operand of a step. What lies past the filter is zero here too, since it may be NaN.
  KILN_INLINE static void gather(u32 (&a)[4], int slab, int step) {
    constexpr int kNext = K::kStrideX * K::kPixel;
    const int place = threadIdx.x % 32;
    const T* first = patch() + slab_y(slab) * K::kStrideY * K::kPatchPitch + slab_x(slab) * kNext;
    if constexpr (K::kThin) {
      constexpr bool kHalfUsed = K::kTapsX * K::kPixel % kWord != 0;
      KILN_LANES(4) {
        const u32 word = 8 * step + lane / 2 * 4 + place % 4;
        const bool exists = 8 * step + 8 <= kWords || word < kWords;
        const u32 used = kHalfUsed && word % K::kRowWords == K::kRowWords - 1 ? 0xffff : ~0u;
        const int offset =
            exists ? row_offset(word / K::kRowWords) + word % K::kRowWords * kWord : 0;
        a[lane] =
            *reinterpret_cast<const u32*>(first + (lane % 2 * 8 + place / 4) * kNext + offset) &
            (exists ? used : 0);
      }
    } else {
      const auto offset = [](int run) {
        return tap_offset(run * kRun / K::kChannels) + run * kRun % K::kChannels;
      };
      const bool has_second = !kOddRuns || step + 1 < kSteps;
      ldmatrix_x4(a, first + place % 16 * kNext +
                         (place >= 16 && has_second ? offset(2 * step + 1) : offset(2 * step)));
      if (!has_second) a[2] = a[3] = 0;
    }
    round(a);
  }

  KILN_INLINE static void multiply(Sums& sums) {
    const int place = threadIdx.x % 32;
    const T* rows = filters() + (place / 16 * 8 + place % 8) * kFilterPitch + place / 8 % 2 * kRun;
    KILN_UNROLL for (int step = 0; step < kSteps; ++step) {
      u32 a[2][4];
      KILN_LANES(2) gather(a[lane], lane, step);
      KILN_UNROLL for (int j = 0; j < K::kTileN / 16; ++j) {
        u32 b[4];
        ldmatrix_x4(b, rows + j * 16 * kFilterPitch + step * 2 * kRun);
        round(b);
        KILN_LANES(4)
          mma<T>(sums[lane % 2][2 * j + lane / 2], a[lane % 2], b[lane / 2 * 2],
                 b[lane / 2 * 2 + 1]);
      }
    }
  }

  /// A zero weight makes NaN of another group's NaN or infinity. Such a sum is made again, from its
  /// own group alone.
  KILN_INLINE static void keep_groups_apart(Sums& sums) {
    f32 total = 0;
    KILN_UNROLL for (int i = 0; i < K::kTileN; ++i) total += sums[i % 2][i / 8][i / 2 % 4];
    if (total == total) return;
#pragma unroll 1
    for (int wanted = 0; wanted < K::kTileN; ++wanted) {
      const f32 sum = sum_in_group(wanted % 2, wanted / 4 % 2 * 8 + threadIdx.x % 32 / 4,
                                   threadIdx.x % 4 * 8 + wanted / 8 * 2 + wanted / 2 % 2);
      KILN_UNROLL for (int i = 0; i < K::kTileN; ++i) {
        if (i == wanted) sums[i % 2][i / 8][i / 2 % 4] = sum;
      }
    }
  }

  KILN_INLINE static f32 sum_in_group(int slab, int x, int filter) {
    const T* pixel = patch() + slab_y(slab) * K::kStrideY * K::kPatchPitch +
                     (slab_x(slab) + x) * K::kStrideX * K::kPixel;
    const T* weights = filters() + row_of_filter(filter) * kFilterPitch;
    f32 sum = 0;
#pragma unroll 1
    for (int i = 0; i < kFilterRows * K::kTapsX * K::kGroupSize; ++i) {
      const int tap = i / K::kGroupSize;
      const int channel = filter / K::kGroupSize * K::kGroupSize + i % K::kGroupSize;
      sum += load_one(pixel, tap_offset(tap) + channel) *
             load_one(weights, tap * K::kChannels + channel);
    }
    return sum;
  }

  KILN_INLINE void finish(const Sums& sums, Index image, Index top, Index start, Index left) const {
    constexpr int kWidth = K::kResultWidth;
    constexpr int kCount = K::kTileN / kWidth;
    // Four results in a row are the thread's pixels, for one vector of filters.
    const auto first = [](int i) { return i / 4 * kWidth; };
    const auto filter = [&](int i) {
      return left + Index(first(i) / 8 * 32 + threadIdx.x % 4 * 8 + first(i) % 8);
    };
    const auto y = [&](int i) { return top + slab_y(i / 2 % 2); };
    const auto x = [&](int i) {
      return start + slab_x(i / 2 % 2) + i % 2 * 8 + threadIdx.x % 32 / 4;
    };
    const auto result = [&](int i) {
      Vec<f32, kWidth> values;
      KILN_LANES(kWidth)
        values[lane] = sums[i / 2 % 2][(first(i) + lane) / 2][i % 2 * 2 + (first(i) + lane) % 2];
      return values;
    };
    const auto fetch = [&](int i) {
      return k_.fetch(image, least(y(i), k_.height() - 1), least(x(i), k_.width() - 1),
                      unsigned_div(filter(i), kWidth));
    };
    const auto store = [&](int i, const auto& values, const auto& side, Suspicion* suspicion) {
      k_.finish(image, y(i), x(i), unsigned_div(filter(i), kWidth), values, side,
                {suspicion, y(i) < k_.height() && x(i) < k_.width()});
    };
    Suspicion suspicion;
    KILN_UNROLL for (int i = 0; i < kCount; i += 4) {
      if (filter(i) >= K::kFilters) continue;
      typename K::Side sides[4];
      KILN_LANES(4) sides[lane] = fetch(i + lane);
      KILN_LANES(4) store(i + lane, result(i + lane), sides[lane], &suspicion);
    }
    settle<kCount>(suspicion, result, [&](int i, const Vec<f32, kWidth>& values) {
      if (filter(i) < K::kFilters) store(i, values, fetch(i), nullptr);
    });
  }

  const K& k_;
};

template <class K>
KILN_INLINE void patch_conv(const K& k) {
  PatchConv<K>(k).run();
}

}  // namespace kiln
