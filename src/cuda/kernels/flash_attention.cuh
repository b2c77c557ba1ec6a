#pragma once

#include "attention.cuh"

namespace kiln {

/// `Rows` rows of `Features` features in shared memory, padded with zeros to whole `mma` steps.
template <class K, int Rows, int Features>
struct FeatureTile {
  static constexpr int kSteps = (Features + 15) / 16;
  static constexpr int kPitch = kSteps * 16 + 8;  // Spreads rows over the banks.
  typename K::Element data[Rows * kPitch];

  /// Starts copying the rows from `first`, with zeros for those from `end` on.
  template <class Source>
  KILN_INLINE void fill(Index first, Index end, Source source) {
    constexpr int kChunks = Rows * 2 * kSteps;
    KILN_UNROLL for (int base = 0; base < kChunks; base += K::kThreads) {
      const int slot = base + threadIdx.x;
      if (kChunks % K::kThreads != 0 && slot >= kChunks) continue;
      const int row = slot / (2 * kSteps);
      const int feature = slot % (2 * kSteps) * 8;
      cp_async_16(at(row, feature), source(first + row) + feature,
                  first + row < end && feature < Features);
    }
  }

  KILN_INLINE typename K::Element* at(int row, int feature) {
    return data + row * kPitch + feature;
  }
};

/// Tensor-core attention. A warp takes `kSlabs` x 16 queries, and the block streams tiles of
/// `kTileKeys` keys and values through `kStages` stages of shared memory.
template <class K>
KILN_INLINE void flash_attention(const K& k) {
  using T = typename K::Element;
  constexpr int kQueries = K::kThreads / 32 * K::kSlabs * 16;
  constexpr int kKeySteps = K::kTileKeys / 16;
  using Keys = FeatureTile<K, K::kTileKeys, K::kHeadSize>;
  using Values = FeatureTile<K, K::kTileKeys, K::kValueSize>;
  struct Shared {
    FeatureTile<K, kQueries, K::kHeadSize> queries;
    Keys keys[K::kStages];
    Values values[K::kStages];
  };
  Shared& shared = *dynamic_shared<Shared>();

  // The last queries see the most keys, so they go first.
  const Index tiles = ceil_div(k.queries(), kQueries);
  Index pair = blockIdx.x;
  const Index top = (tiles - 1 - take_digit(pair, tiles)) * kQueries;
  const int warp_top = threadIdx.x / 32 * K::kSlabs * 16;
  const int place = threadIdx.x % 32;
  const Index block_end = visible_keys(k, top + kQueries - 1);
  const Index warp_end =
      top + warp_top < k.queries() ? visible_keys(k, top + warp_top + K::kSlabs * 16 - 1) : 0;

  const auto load_tile = [&](Index tile) {
    const Index first = tile * K::kTileKeys;
    if (first < block_end) {
      shared.keys[tile % K::kStages].fill(first, k.keys(),
                                          [&](Index key) { return k.k_row(pair, key); });
      shared.values[tile % K::kStages].fill(first, k.keys(),
                                            [&](Index key) { return k.v_row(pair, key); });
    }
    cp_async_commit();
  };
  await_inputs();
  shared.queries.fill(top, k.queries(), [&](Index query) { return k.q_row(pair, query); });
  KILN_UNROLL for (int tile = 0; tile < K::kStages - 1; ++tile) load_tile(tile);
  cp_async_wait<K::kStages - 2>();
  __syncthreads();

  u32 q[K::kSlabs][Keys::kSteps][4];
  KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) {
    KILN_UNROLL for (int d = 0; d < Keys::kSteps; ++d) {
      ldmatrix_x4(q[s][d],
                  shared.queries.at(warp_top + s * 16 + place % 16, d * 16 + place / 16 * 8));
    }
  }

  QuerySlab<K> slabs[K::kSlabs];
  // Takes the first `steps` x 16 keys of a tile. `edge` says that some of them may be hidden.
  const auto attend = [&](Index tile, int steps, bool edge) {
    const Index first = tile * K::kTileKeys;
    Keys& keys = shared.keys[tile % K::kStages];
    Values& values = shared.values[tile % K::kStages];
    typename QuerySlab<K>::Scores scores[K::kSlabs] = {};
    KILN_UNROLL for (int n = 0; n < kKeySteps; ++n) {
      if (n >= steps) break;
      KILN_UNROLL for (int d = 0; d < Keys::kSteps; ++d) {
        u32 b[4];
        ldmatrix_x4(b, keys.at(n * 16 + place / 16 * 8 + place % 8, d * 16 + place / 8 % 2 * 8));
        KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) {
          mma<T>(scores[s][2 * n], q[s][d], b[0], b[1]);
          mma<T>(scores[s][2 * n + 1], q[s][d], b[2], b[3]);
        }
      }
    }

    KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) {
      typename QuerySlab<K>::Scores mask;
      slabs[s].fetch_mask(k, pair, top + warp_top + 16 * s, first, edge, mask);
      slabs[s].admit(k, top + warp_top + 16 * s, first, edge, mask, scores[s]);
    }

    KILN_UNROLL for (int n = 0; n < kKeySteps; ++n) {
      if (n >= steps) break;
      u32 weights[K::kSlabs][4];
      KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) slabs[s].weigh(scores[s], n, weights[s]);
      KILN_UNROLL for (int d = 0; d < Values::kSteps; ++d) {
        u32 b[4];
        ldmatrix_x4_trans(b, values.at(n * 16 + place % 16, d * 16 + place / 16 * 8));
        KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) {
          mma<T>(slabs[s].results[2 * d], weights[s], b[0], b[1]);
          mma<T>(slabs[s].results[2 * d + 1], weights[s], b[2], b[3]);
        }
      }
    }
  };

  for (Index tile = 0; tile * K::kTileKeys < block_end; ++tile) {
    load_tile(tile + K::kStages - 1);
    const Index first = tile * K::kTileKeys;
    if (first < warp_end && first + K::kTileKeys <= visible_keys(k, top + warp_top)) {
      attend(tile, kKeySteps, false);
    } else if (first < warp_end) {
      attend(tile, int(least(ceil_div(warp_end - first, 16), kKeySteps)), true);
    }
    cp_async_wait<K::kStages - 2>();
    __syncthreads();
  }

  KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) slabs[s].finish(k, pair, top + warp_top + 16 * s);
}

}  // namespace kiln
