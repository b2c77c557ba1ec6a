#pragma once

// Attention in one pass over the keys, with a running maximum and sum for each query. `pair` counts
// the pairs of a batch entry and a head.

#include "reduction.cuh"

namespace kiln {

/// What to subtract from scores whose maximum is `peak`, so that -inf gives 0 rather than NaN.
KILN_INLINE f32 finite_or_zero(f32 peak) { return peak == lowest<f32>() ? 0.f : peak; }

/// What to multiply a query's weighted values by.
template <class K>
KILN_INLINE f32 inverse_total(const K& k, f32 total) {
  return total == 0 && (K::kZeroMasked || k.keys() == 0) ? 0.f : 1.f / total;
}

/// The end of the keys that `query` sees.
template <class K>
KILN_INLINE Index visible_keys(const K& k, Index query) {
  return K::kCausal ? least(k.keys(), query + 1 + k.keys() - k.queries()) : k.keys();
}

/// A block for each query, for decoding, where the time goes into reading the keys and values. A
/// team of `kTeam` threads, eight features each, takes `kBatch` keys at a time.
template <class K>
KILN_INLINE void query_attention(const K& k) {
  constexpr int kTeams = K::kThreads / K::kTeam;
  const int part = threadIdx.x % K::kTeam;
  Index pair = blockIdx.x;
  const Index query = take_digit(pair, k.queries());
  const Index end = visible_keys(k, query);
  const auto side = await_and_fetch(k, pair, query, least(part, K::kValueDepth / 8 - 1));
  const Vec<f32, 8> q = k.q(pair, query, part, part < K::kDepth / 8);

  f32 peak = lowest<f32>();
  Vec<f32, 9> sums = {};  // The weighted values, then the weights.
  for (Index start = 0; start < end; start += kTeams * K::kBatch) {
    f32 scores[K::kBatch];
    Vec<f32, 8> keys[K::kBatch];
    Vec<f32, 8> values[K::kBatch];
    const auto key_at = [&](int i) { return start + i * kTeams + Index(threadIdx.x / K::kTeam); };
    KILN_UNROLL for (int i = 0; i < K::kBatch; ++i) {
      const Index key = key_at(i);
      keys[i] = k.k(pair, key, part, key < end && part < K::kDepth / 8);
      values[i] = k.v(pair, key, part, key < end && part < K::kValueDepth / 8);
      scores[i] = 0;
      if constexpr (K::kMasked) scores[i] = f32(k.mask(pair, query, key, key < end)[0]);
    }
    const f32 previous = peak;
    KILN_UNROLL for (int i = 0; i < K::kBatch; ++i) {
      f32 dot = 0;
      KILN_LANES(8) dot += q[lane] * keys[i][lane];
      dot = reduce_one_among<Reduction::sum, K::kThreads, K::kTeam>(dot);
      scores[i] = key_at(i) < end ? dot * f32(K::kScale) + scores[i] : lowest<f32>();
      peak = fmaxf(peak, scores[i]);
    }
    const f32 decay = fast::exp(previous - finite_or_zero(peak));
    KILN_LANES(9) sums[lane] *= decay;
    KILN_UNROLL for (int i = 0; i < K::kBatch; ++i) {
      const f32 weight = fast::exp(scores[i] - finite_or_zero(peak));
      KILN_LANES(8) sums[lane] += weight * values[i][lane];
      sums[8] += weight;
    }
  }

  const f32 decay = fast::exp(
      peak - finite_or_zero(reduce_one_among<Reduction::max, K::kThreads, K::kThreads>(peak)));
  KILN_LANES(9) sums[lane] *= decay;
  sums = reduce_among<Reduction::sum, K::kThreads, kTeams, K::kTeam, false>(sums);
  if (threadIdx.x >= K::kValueDepth / 8) return;
  const f32 scale = inverse_total(k, sums[8]);
  Vec<f32, 8> result;
  KILN_LANES(8) result[lane] = sums[lane] * scale;
  k.finish(pair, query, part, result, side);
}

/// `Rows` rows of `Depth` features in shared memory, padded with zeros to whole `mma` steps.
template <class K, int Rows, int Depth>
struct FeatureTile {
  static constexpr int kSteps = (Depth + 15) / 16;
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
                  first + row < end && feature < Depth);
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
  using Keys = FeatureTile<K, K::kTileKeys, K::kDepth>;
  using Values = FeatureTile<K, K::kTileKeys, K::kValueDepth>;
  struct Shared {
    FeatureTile<K, kQueries, (K::kDepth > K::kValueDepth ? K::kDepth : K::kValueDepth)> queries;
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
  reinterpret_cast<FeatureTile<K, kQueries, K::kDepth>&>(shared.queries)
      .fill(top, k.queries(), [&](Index query) { return k.q_row(pair, query); });
  KILN_UNROLL for (int tile = 0; tile < K::kStages - 1; ++tile) load_tile(tile);
  cp_async_wait<K::kStages - 2>();
  __syncthreads();

  u32 q[K::kSlabs][Keys::kSteps][4];
  KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) {
    KILN_UNROLL for (int d = 0; d < Keys::kSteps; ++d) {
      ldmatrix_x4(q[s][d], shared.queries.data + (warp_top + s * 16 + place % 16) * Keys::kPitch +
                               d * 16 + place / 16 * 8);
    }
  }

  // A thread has two rows of each slab: row r is in slab r / 2, and in elements 2 (r % 2) and next.
  constexpr int kRows = 2 * K::kSlabs;
  // A mask may hold the lowest float, which must not be scaled. Without one the scale is folded in.
  constexpr bool kFolded = !K::kMasked && K::kScale > 0;
  constexpr f32 kExponent = kFolded ? f32(K::kScale) * fast::kLog2E : fast::kLog2E;
  f32 results[K::kSlabs][2 * Values::kSteps][4] = {};
  f32 peaks[kRows];
  f32 totals[kRows] = {};
  KILN_UNROLL for (int r = 0; r < kRows; ++r) peaks[r] = lowest<f32>();

  // Takes the first `steps` x 16 keys of a tile. `edge` says that some of them may be hidden.
  const auto attend = [&](Index tile, int steps, bool edge) {
    const Index first = tile * K::kTileKeys;
    Keys& keys = shared.keys[tile % K::kStages];
    Values& values = shared.values[tile % K::kStages];
    f32 scores[K::kSlabs][2 * kKeySteps][4] = {};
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

    f32 shifts[kRows];
    KILN_UNROLL for (int r = 0; r < kRows; ++r) {
      const Index query = least(top + warp_top + r * 8 + place / 4, k.queries() - 1);
      f32 peak = peaks[r];
      KILN_UNROLL for (int j = 0; j < 2 * kKeySteps; ++j) {
        const Index key = first + j * 8 + place % 4 * 2;
        f32* two = scores[r / 2][j] + r % 2 * 2;
        KILN_UNROLL for (int e = 0; e < 2; ++e) {
          if (!kFolded) two[e] *= f32(K::kScale);
          if constexpr (K::kMasked) {
            const Index at = (edge ? least(key + e, k.keys() - 1) : key + e) / K::kMaskWidth;
            two[e] += f32(k.mask(pair, query, at)[e % K::kMaskWidth]);
          }
          if (edge && key + e >= visible_keys(k, query)) two[e] = lowest<f32>();
          peak = fmaxf(peak, two[e]);
        }
      }
      peak = fmaxf(peak, shuffle_xor(peak, 1));
      peak = fmaxf(peak, shuffle_xor(peak, 2));
      shifts[r] = finite_or_zero(peak);
      const f32 decay = fast::exp2((peaks[r] - shifts[r]) * kExponent);
      peaks[r] = peak;
      totals[r] *= decay;
      KILN_UNROLL for (int j = 0; j < 4 * Values::kSteps; ++j)
          results[r / 2][j / 2][r % 2 * 2 + j % 2] *= decay;
    }

    KILN_UNROLL for (int n = 0; n < kKeySteps; ++n) {
      if (n >= steps) break;
      u32 weights[K::kSlabs][4];
      KILN_UNROLL for (int i = 0; i < 2 * kRows; ++i) {
        const int r = i / 2;
        f32* two = scores[r / 2][2 * n + i % 2] + r % 2 * 2;
        KILN_UNROLL for (int e = 0; e < 2; ++e) {
          two[e] = fast::exp2(kFolded ? two[e] * kExponent - shifts[r] * kExponent
                                      : (two[e] - shifts[r]) * kExponent);
          totals[r] += two[e];
        }
        weights[r / 2][i % 2 * 2 + r % 2] = pack<T>(two[0], two[1]);
      }
      KILN_UNROLL for (int d = 0; d < Values::kSteps; ++d) {
        u32 b[4];
        ldmatrix_x4_trans(b, values.at(n * 16 + place % 16, d * 16 + place / 16 * 8));
        KILN_UNROLL for (int s = 0; s < K::kSlabs; ++s) {
          mma<T>(results[s][2 * d], weights[s], b[0], b[1]);
          mma<T>(results[s][2 * d + 1], weights[s], b[2], b[3]);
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

  // The results pass through the queries' place, to come out eight features to a thread.
  KILN_UNROLL for (int r = 0; r < kRows; ++r) {
    const f32 scale = inverse_total(k, reduce_one_among<Reduction::sum, K::kThreads, 4>(totals[r]));
    KILN_UNROLL for (int j = 0; j < 2 * Values::kSteps; ++j) {
      const f32* two = results[r / 2][j] + r % 2 * 2;
      store<2>(shared.queries.at(warp_top + r * 8 + place / 4, j * 8), place % 4 * 2,
               {two[0] * scale, two[1] * scale});
    }
  }
  __syncwarp();
  constexpr int kParts = K::kValueDepth / 8;
  KILN_UNROLL for (int base = 0; base < K::kSlabs * 16 * kParts; base += 32) {
    const int row = (base + place) / kParts;
    const int part = (base + place) % kParts;
    const Index query = top + warp_top + row;
    if (row < K::kSlabs * 16 && query < k.queries()) {
      k.finish(pair, query, part, load<8>(shared.queries.at(warp_top + row, 0), part * 8),
               k.fetch(pair, query, part));
    }
  }
}

}  // namespace kiln
