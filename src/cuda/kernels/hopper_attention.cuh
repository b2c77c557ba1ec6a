#pragma once

#include "attention.cuh"
#include "hopper.cuh"

namespace kiln {

/// Attention on Hopper, for head sizes that are whole panels of 64 features. Each warpgroup takes
/// 64 queries. TMA streams tiles of keys and values through `kStages` stages. Where those hold the
/// whole sequence, a block may make `kPasses` passes over them, each with other queries. A
/// warpgroup's softmax overlaps with the products of the others on its multiprocessor.
template <class K>
KILN_INLINE void hopper_attention(const K& k) {
  constexpr int kGroups = K::kThreads / 128;
  constexpr int kPanels = K::kHeadSize / 64;
  constexpr int kValuePanels = K::kValueSize / 64;
  constexpr int kQueryPanelSize = kGroups * 64 * 128;
  constexpr int kPanelSize = K::kTileKeys * 128;
  constexpr int kStageSize = (kPanels + kValuePanels) * kPanelSize;
  constexpr int kQuerySlots = K::kPasses > 1 ? 2 : 1;
  const auto queries = [](int slot) {
    return shared_address(dynamic_shared()) + slot * kPanels * kQueryPanelSize;
  };
  const auto keys = [&](int stage) { return queries(kQuerySlots) + stage * kStageSize; };
  const auto values = [&](int stage) { return keys(stage) + kPanels * kPanelSize; };
  const auto keys_full = [&](int stage) { return Barrier{keys(K::kStages) + 16 * stage}; };
  const auto values_full = [&](int stage) { return Barrier{keys_full(stage).address + 8}; };
  const auto queries_full = [&](int slot) {
    return Barrier{keys_full(K::kStages).address + 8 * slot};
  };

  // The last queries see the most keys, so they go first.
  constexpr int kPassQueries = 64 * kGroups;
  const Index query_tiles = ceil_div(k.queries(), K::kPasses * kPassQueries);
  Index pair = blockIdx.x;
  const Index block_top =
      (query_tiles - 1 - take_digit(pair, query_tiles)) * K::kPasses * kPassQueries;
  const int passes = least(K::kPasses, ceil_div(k.queries() - block_top, kPassQueries));
  const int warp = shuffle(int(threadIdx.x / 32), 0);
  const auto tiles_until = [&](Index query) {
    return ceil_div(greatest(visible_keys(k, query), 0), K::kTileKeys);
  };
  const Index tiles = tiles_until(block_top + K::kPasses * kPassQueries - 1);

  const auto load_queries = [&](int pass) {
    queries_full(pass % 2).arrive_expecting(kPanels * kQueryPanelSize);
    KILN_UNROLL for (int p = 0; p < kPanels; ++p) {
      copy_tile(queries(pass % 2) + p * kQueryPanelSize, queries_full(pass % 2), k.q_map, 64 * p,
                block_top + pass * kPassQueries, k.head(pair), k.batch(pair));
    }
  };
  const auto load_tile = [&](Index tile) {
    const int stage = tile % K::kStages;
    keys_full(stage).arrive_expecting(kPanels * kPanelSize);
    KILN_UNROLL for (int p = 0; p < kPanels; ++p) {
      copy_tile(keys(stage) + p * kPanelSize, keys_full(stage), k.k_map, 64 * p,
                tile * K::kTileKeys, k.group(pair), k.batch(pair));
    }
    values_full(stage).arrive_expecting(kValuePanels * kPanelSize);
    KILN_UNROLL for (int p = 0; p < kValuePanels; ++p) {
      copy_tile(values(stage) + p * kPanelSize, values_full(stage), k.v_map, 64 * p,
                tile * K::kTileKeys, k.group(pair), k.batch(pair));
    }
  };
  // Once all have finished with the place that it fills.
  const auto refill = [&](auto load, Index number) {
    __syncthreads();
    if (threadIdx.x == 0) load(number);
    __syncwarp();
  };
  if (threadIdx.x == 0) {
    prefetch_map(k.q_map);
    prefetch_map(k.k_map);
    prefetch_map(k.v_map);
    KILN_UNROLL for (int i = 0; i < 2 * K::kStages + kQuerySlots; ++i)
        Barrier{keys_full(0).address + 8 * i}
            .init(1);
    publish_barriers();
  }
  __syncthreads();
  await_inputs();
  if (threadIdx.x == 0) {
    load_queries(0);
    for (Index tile = 0; tile < least(tiles, K::kStages); ++tile) load_tile(tile);
    if (passes > 1) load_queries(1);
  }
  __syncwarp();

  const auto attend = [&](QuerySlab<K>& slab, int pass, Index tile, bool edge) {
    const Index top = block_top + pass * kPassQueries + warp * 16;
    const int stage = tile % K::kStages;
    const u32 parity = tile / K::kStages % 2;
    typename QuerySlab<K>::Scores mask, scores;
    slab.fetch_mask(k, pair, top, tile * K::kTileKeys, edge, mask);
    queries_full(pass % 2).wait(pass / 2 % 2);
    keys_full(stage).wait(parity);
    const u64 a = describe_rows<128>(queries(pass % 2) + warp / 4 * 64 * 128);
    const u64 b = describe_rows<128>(keys(stage));
    wgmma_begin();
    KILN_UNROLL for (int d = 0; d < 4 * kPanels; ++d) {
      K::wgmma(scores[0], a + d / 4 * (kQueryPanelSize / 16) + d % 4 * 2,
               b + d / 4 * (kPanelSize / 16) + d % 4 * 2, d > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin<K::kTileKeys / 2>(scores[0]);

    u32 weights[K::kTileKeys / 16][4];
    slab.admit(k, top, tile * K::kTileKeys, edge, mask, scores);
    KILN_UNROLL for (int n = 0; n < K::kTileKeys / 16; ++n) slab.weigh(scores, n, weights[n]);

    values_full(stage).wait(parity);
    const u64 v = describe_rows<128>(values(stage));
    pin<K::kTileKeys / 4>(weights[0]);
    pin<K::kValueSize / 2>(slab.results[0]);
    wgmma_begin();
    KILN_UNROLL for (int n = 0; n < K::kTileKeys / 16; ++n) {
      KILN_UNROLL for (int p = 0; p < kValuePanels; ++p)
          K::wgmma_held(slab.results[8 * p], weights[n], v + (p * kPanelSize + n * 16 * 128) / 16);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin<K::kValueSize / 2>(slab.results[0]);
  };

#pragma unroll 1
  for (int pass = 0; pass < passes; ++pass) {
    const Index group_top = block_top + pass * kPassQueries + warp / 4 * 64;
    const Index own_tiles = group_top < k.queries() ? tiles_until(group_top + 63) : 0;
    QuerySlab<K> slab;
    for (Index tile = 0; tile < tiles; ++tile) {
      const bool edge = (tile + 1) * K::kTileKeys > visible_keys(k, group_top);
      if (tile < own_tiles) edge ? attend(slab, pass, tile, true) : attend(slab, pass, tile, false);
      if (tile + K::kStages < tiles) refill(load_tile, tile + K::kStages);
    }
    queries_full(pass % 2).wait(pass / 2 % 2);  // Even queries that saw no key must have landed.
    if (pass + 2 < passes) refill(load_queries, pass + 2);
    slab.finish(k, pair, group_top + warp % 4 * 16);
  }
}

}  // namespace kiln
