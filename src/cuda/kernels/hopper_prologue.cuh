#pragma once

#include "hopper.cuh"

namespace kiln {

/// Applies a product's prologue to tiles of `a` where TMA has left them. Each warp takes the 16
/// rows that it multiplies, and loads what the next step needs beside them while this one is
/// multiplied.
template <class K, bool = K::kRewrites>
class TileRewriter {
 public:
  /// `slab` is the first of the warpgroup's rows within the tile, whose own first row is `top`.
  KILN_INLINE TileRewriter(const K& k, int top, int slab, int first_step)
      : k_(k),
        top_(top),
        row_(slab + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / kPerRow),
        vector_(first_step * kPerRow + threadIdx.x % kPerRow) {
    fetch();
  }

  /// The whole warpgroup calls it. The tile lies `offset` bytes into shared memory.
  KILN_INLINE void rewrite(int offset) {
    using T = typename K::Element;
    const auto place = [&](int i) {
      const int unit = row(i) * kPerRow + threadIdx.x % kPerRow;
      return reinterpret_cast<T*>(dynamic_shared() + offset) + 8 * (unit ^ unit / 8 % kPerRow);
    };
    Packed<T, 8> held[kEach];
    KILN_LANES(kEach) held[lane] = load_packed<8>(place(lane), 0);
    store_and_settle([&](Suspicion* suspicion) {
      KILN_LANES(kEach) {
        const bool exists = top_ + row(lane) < k_.rows() && vector_ < kVectors;
        const auto x = k_.prologue(top_ + row(lane), vector_, unpacked(held[lane]), sides_[lane],
                                   {suspicion, exists});
        if (exists) store<8>(place(lane), 0, x);
      }
    });
    publish_to_warpgroup();
    vector_ += kPerRow;
    fetch();
  }

 private:
  static constexpr int kPerRow = K::kTileK / 8;
  static constexpr int kEach = kPerRow / 2;
  static constexpr int kVectors = K::kChannels / 8;

  KILN_INLINE int row(int i) const { return row_ + i * (32 / kPerRow); }
  KILN_INLINE void fetch() {
    KILN_LANES(kEach)
      sides_[lane] =
          k_.fetch_prologue(least(top_ + row(lane), k_.rows() - 1), least(vector_, kVectors - 1));
  }

  const K& k_;
  int top_, row_, vector_;
  typename K::PrologueSide sides_[kEach];
};

template <class K>
struct TileRewriter<K, false> {
  KILN_INLINE TileRewriter(const K&, int, int, int) {}
  KILN_INLINE void rewrite(int) {}
};

}  // namespace kiln
