#pragma once

#include "attention.cuh"

namespace kiln {

/// `Rows` rows of `Features` features in shared memory, padded with zeros to whole `mma` steps,
/// which are 32 bytes.
template <class K, int Rows, int Features>
struct FeatureTile {
  static constexpr int kChunk = 16 / sizeof(typename K::Element);
  static constexpr int kSteps = (Features + 2 * kChunk - 1) / (2 * kChunk);
  static constexpr int kPitch = (2 * kSteps + 1) * kChunk;  // Spreads rows over the banks.
  typename K::Element data[Rows * kPitch];

  /// Starts copying the rows from `first`, with zeros for those from `end` on, and beyond
  /// `features`.
  template <class Source>
  KILN_INLINE void fill(Index first, Index end, Source source, int features = Features) {
    constexpr int kChunks = Rows * 2 * kSteps;
    KILN_UNROLL for (int base = 0; base < kChunks; base += K::kThreads) {
      const int slot = base + threadIdx.x;
      if (kChunks % K::kThreads != 0 && slot >= kChunks) continue;
      const int row = slot / (2 * kSteps);
      const int chunk = slot % (2 * kSteps);
      cp_async_16(at(row, chunk), source(first + row) + chunk * kChunk,
                  first + row < end && chunk * kChunk < features);
    }
  }

  KILN_INLINE typename K::Element* at(int row, int chunk) {
    return data + row * kPitch + chunk * kChunk;
  }

  KILN_INLINE void fragment(u32 (&to)[4], int row, int chunk) {
    ldmatrix_x4(to, at(row, chunk));
    if constexpr (!is_half<typename K::Element>) {
      KILN_LANES(4) to[lane] = to_tf32(bitcast<f32, u32>(to[lane]));
    }
  }
};

/// Attention with `mma.sync`, in a half type or TF32. A warp takes `kSlabs` x 16 queries, and the
/// block streams tiles of `kTileKeys` keys and values through `kStages` stages of shared memory.
template <class K>
class FlashAttention {
 public:
  KILN_INLINE explicit FlashAttention(const K& k) : k_(k), pair_(blockIdx.x / K::kSlices) {
    // The last queries see the most keys, so they go first.
    const Index tiles = ceil_div(k.queries(), kQueries);
    top_ = (tiles - 1 - take_digit(pair_, tiles)) * kQueries;
  }

  KILN_INLINE void run() {
    await_inputs();
    shared_.queries.fill(top_, k_.queries(), [&](Index query) { return k_.q_row(pair_, query); });
    block_ = reach_of<kQueries>(k_, pair_, top_);
    KILN_UNROLL for (int i = 0; i < K::kStages - 1; ++i) load_tile(first_tile() + i);
    cp_async_wait<K::kStages - 2>();
    __syncthreads();
    KILN_UNROLL for (int d = 0; K::kHoldsQueries && d < Keys::kSteps; ++d) load_queries(d);
    with_or_without_mask<K>(block_, [&](auto masked) { attend<decltype(masked)::kValue>(); });
  }

 private:
  using T = typename K::Element;
  using Keys = FeatureTile<K, K::kTileKeys, K::kHeadSize>;
  using Values = FeatureTile<K, K::kTileKeys, K::kSliceSize>;
  static constexpr int kQueries = K::kThreads / 32 * K::kSlabs * 16;
  static constexpr int kKeySteps = K::kTileKeys / 16;

  struct Shared {
    FeatureTile<K, kQueries, K::kHeadSize> queries;
    Keys keys[K::kStages];
    Values values[K::kStages];
  };

  KILN_INLINE static int warp_top() { return threadIdx.x / 32 * K::kSlabs * 16; }
  KILN_INLINE static int place() { return threadIdx.x % 32; }
  KILN_INLINE Index first_tile() const { return unsigned_div(block_.any.begin, K::kTileKeys); }

  KILN_INLINE void load_queries(int step) {
    KILN_LANES(K::kSlabs)
      shared_.queries.fragment(q_[lane][step], warp_top() + lane * 16 + place() % 16,
                               2 * step + place() / 16);
  }

  KILN_INLINE void load_tile(Index tile) {
    const Index first = tile * K::kTileKeys;
    if (first < block_.any.end) {
      const Index end = K::kLengths ? block_.any.end : k_.keys();
      shared_.keys[tile % K::kStages].fill(first, end,
                                           [&](Index key) { return k_.k_row(pair_, key); });
      const int skipped = first_feature<K>();
      shared_.values[tile % K::kStages].fill(
          first, end, [&](Index key) { return k_.v_row(pair_, key) + skipped; },
          K::kValueSize - skipped);
    }
    cp_async_commit();
  }

  template <bool Masked>
  KILN_INLINE void attend() {
    const Reach warp = reach_of<K::kSlabs * 16>(k_, pair_, top_ + warp_top());
    QuerySlab<K, Masked> slabs[K::kSlabs];
    KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) slabs[s].start(k_, pair_,
                                                                   top_ + warp_top() + 16 * s);
    for (Index tile = first_tile(); tile * K::kTileKeys < block_.any.end; ++tile) {
      load_tile(tile + K::kStages - 1);
      const Index first = tile * K::kTileKeys;
      if (warp.covers(first, first + K::kTileKeys)) {
        add_tile(slabs, tile, kKeySteps, false);
      } else if (warp.meets(first, first + K::kTileKeys)) {
        add_tile(slabs, tile, int(least(ceil_div(warp.any.end - first, 16), kKeySteps)), true);
      }
      cp_async_wait<K::kStages - 2>();
      __syncthreads();
    }
    KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) slabs[s].finish(k_);
  }

  /// Takes the first `steps` x 16 keys of a tile. `edge` says that some of them may be hidden.
  template <class Slab>
  KILN_INLINE void add_tile(Slab (&slabs)[K::kSlabs], Index tile, int steps, bool edge) {
    Keys& keys = shared_.keys[tile % K::kStages];
    typename Slab::Scores scores[K::kSlabs] = {};
    KILN_UNROLL for (int n = 0; n < kKeySteps; ++n) {
      if (n >= steps) break;
      KILN_UNROLL for (int d = 0; d < Keys::kSteps; ++d) {
        if (!K::kHoldsQueries) load_queries(d);
        u32 b[4];
        keys.fragment(b, n * 16 + place() / 16 * 8 + place() % 8, 2 * d + place() / 8 % 2);
        KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) {
          mma<T>(scores[s][2 * n], q_[s][d], b[0], b[1]);
          mma<T>(scores[s][2 * n + 1], q_[s][d], b[2], b[3]);
        }
      }
    }

    KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) {
      typename Slab::Scores mask;
      slabs[s].fetch_mask(k_, tile * K::kTileKeys, edge, mask);
      slabs[s].admit(tile * K::kTileKeys, edge, mask, scores[s]);
    }

    constexpr int kPerStep = is_half<T> ? 1 : 2;
    KILN_UNROLL for (int n = 0; n < kPerStep * kKeySteps; ++n) {
      if (n >= kPerStep * steps) break;
      u32 weights[K::kSlabs][4];
      KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) slabs[s].weigh(scores[s], n, weights[s]);
      add_values(slabs, weights, shared_.values[tile % K::kStages], n);
    }
  }

  template <class Slab>
  KILN_INLINE static void add_values(Slab (&slabs)[K::kSlabs], const u32 (&weights)[K::kSlabs][4],
                                     Values& values, int step) {
    KILN_UNROLL for (int d = 0; d < Values::kSteps; ++d) {
      u32 b[4];
      if constexpr (is_half<T>) {
        ldmatrix_x4_trans(b, values.at(step * 16 + place() % 16, 2 * d + place() / 16));
        KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) {
          mma<T>(slabs[s].results[2 * d], weights[s], b[0], b[1]);
          mma<T>(slabs[s].results[2 * d + 1], weights[s], b[2], b[3]);
        }
      } else {
        KILN_LANES(2)
          b[lane] = to_tf32(values.at(step * 8 + place() % 4 * 2 + lane, 2 * d)[place() / 4]);
        KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s)
            mma<T>(slabs[s].results[d], weights[s], b[0], b[1]);
      }
    }
  }

  const K& k_;
  Shared& shared_ = *dynamic_shared<Shared>();
  Index pair_, top_;
  Reach block_;
  u32 q_[K::kSlabs][Keys::kSteps][4];
};

template <class K>
KILN_INLINE void flash_attention(const K& k) {
  FlashAttention<K>(k).run();
}

}  // namespace kiln
