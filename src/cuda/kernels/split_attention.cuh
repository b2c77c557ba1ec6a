#pragma once

#include "cache_attention.cuh"
#include "hopper.cuh"

namespace kiln {

/// `query_attention` for too few queries to fill the GPU. A cluster of `kSplits` blocks divides the
/// keys, and the others send what they have to the first.
template <class K>
KILN_INLINE void split_attention(const K& k) {
  static_assert(QueryOf<K>::kHeadsEach == 1);
  constexpr int kHolders = QueryOf<K>::kHolders;
  __shared__ __align__(16) f32 received[K::kSplits - 1][kHolders][12];
  __shared__ u64 barrier;
  const Barrier arrived{shared_address(&barrier)};
  const int rank = blockIdx.x % K::kSplits;
  if (rank == 0 && threadIdx.x == 0) {
    arrived.init(1);
    arrived.arrive_expecting(sizeof received);
    publish_barriers();
  }
  __syncthreads();
  arrive_in_cluster();

  QueryOf<K> query(k);
  Attended all = query.attend()[0];
  wait_for_cluster();
  if (threadIdx.x / 32 * 32 >= kHolders) return;
  const bool has_part = threadIdx.x < kHolders;
  if (rank > 0 && has_part) {
    const u32 slot = shared_address(received[rank - 1][threadIdx.x]);
    const Vec<f32, 9>& x = all.sums;
    send(0, slot, arrived, x[0], x[1], x[2], x[3]);
    send(0, slot + 16, arrived, x[4], x[5], x[6], x[7]);
    send(0, slot + 32, arrived, x[8], all.peak, 0, 0);
  }
  if (rank == 0) arrived.wait(0);
  arrive_in_cluster();
  if (rank == 0 && has_part) {
    f32 peak = all.peak;
    KILN_UNROLL for (const auto& other : received) peak = fmaxf(peak, other[threadIdx.x][9]);
    all.raise_peak(peak);
    KILN_UNROLL for (const auto& other : received) {
      const f32 weight = fast::exp(other[threadIdx.x][9] - finite_or_zero(peak));
      KILN_LANES(9) all.sums[lane] += weight * other[threadIdx.x][lane];
    }
    query.finish(0, all);
  }
  wait_for_cluster();  // No block exits while its sums are on their way.
}

}  // namespace kiln
