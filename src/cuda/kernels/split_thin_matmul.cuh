#pragma once

#include "hopper.cuh"
#include "thin_matmul.cuh"

namespace kiln {

/// The sums of a cluster of `kSplits` blocks that divide the depth of one strip. Each block owns a
/// part of the results, and adds up what it is sent in a fixed order.
template <class K>
class SplitDepth {
 public:
  KILN_INLINE SplitDepth() {
    if (threadIdx.x == 0) {
      arrived().init(1);
      arrived().arrive_expecting(sizeof(Mailbox::received));
      publish_barriers();
    }
    __syncthreads();
    arrive_in_cluster();
  }

  KILN_INLINE void complete(auto sum, auto finish, int count) const {
    wait_for_cluster();
    for (int result = threadIdx.x; result < count; result += K::kThreads) {
      const Vec<f32, 4> x = sum(result);
      send(result / kOwned, shared_address(mailbox().received[rank()][result % kOwned]), arrived(),
           x[0], x[1], x[2], x[3]);
    }
    arrived().wait(0);
    arrive_in_cluster();
    if (threadIdx.x < kOwned) {
      Vec<f32, 4> total = {};
      KILN_UNROLL for (const auto& from : mailbox().received) {
        const Vec<f32, 4> x = load<4>(from[threadIdx.x], 0);
        KILN_LANES(4) total[lane] += x[lane];
      }
      finish(first_result(), total, true);
    }
    wait_for_cluster();  // No block exits while its sums are on their way.
  }

  KILN_INLINE static int first_result() { return rank() * kOwned + threadIdx.x % kOwned; }

 private:
  static constexpr int kOwned = K::kRows * K::kColumns / 4 / K::kSplits;
  static_assert(K::kResultWidth == 4 && kOwned > 0 && kOwned <= K::kThreads);

  struct Mailbox {
    alignas(16) f32 received[K::kSplits][kOwned][4];
    u64 barrier;
  };

  KILN_INLINE static Mailbox& mailbox() {
    __shared__ Mailbox own;
    return own;
  }
  KILN_INLINE static Barrier arrived() { return {shared_address(&mailbox().barrier)}; }
  KILN_INLINE static int rank() { return blockIdx.x % K::kSplits; }
};

/// `thin_matmul` for a product so deep that reading the rows whole would cost more than the
/// weights.
template <class K>
KILN_INLINE void split_thin_matmul(const K& k) {
  ThinMatmul<K, SplitDepth<K>>(k).run();
}

}  // namespace kiln
