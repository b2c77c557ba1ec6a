#pragma once

// Combining values across the threads of a block.

#include "kernel.cuh"

namespace kiln {

enum class Reduction { none, sum, mean, prod, min, max };

template <Reduction Kind, class T>
KILN_INLINE T identity() {
  if constexpr (Kind == Reduction::min) return highest<T>();
  if constexpr (Kind == Reduction::max) return lowest<T>();
  return T(Kind == Reduction::prod ? 1 : 0);
}

template <Reduction Kind, class T>
KILN_INLINE T combine(T a, T b) {
  if constexpr (Kind == Reduction::none) {
    return b;
  } else if constexpr (Kind == Reduction::min) {
    return op::min(a, b);
  } else if constexpr (Kind == Reduction::max) {
    return op::max(a, b);
  } else if constexpr (Kind == Reduction::prod) {
    return op::mul(a, b);
  } else {
    return op::add(a, b);
  }
}

/// What a reduction accumulates in: the mean of narrow integers must not wrap around.
template <Reduction Kind, class T>
using Accumulator = Conditional<Kind == Reduction::mean && !is_real<T> && !is_same<T, u64>, i64, T>;

template <Reduction Kind, class T>
KILN_INLINE T conclude(Accumulator<Kind, T> total, Index count) {
  if constexpr (Kind == Reduction::mean) return T(op::div(total, Accumulator<Kind, T>(count)));
  return T(total);
}

/// Combines lane by lane among teams of `Count` threads that lie `Stride` apart, both powers of
/// two. The whole block calls it. All of a team get the result, or with `Everywhere` false at least
/// its first.
template <Reduction Kind, int Threads, int Count, int Stride = 1, bool Everywhere = true, class T,
          int N>
KILN_INLINE Vec<T, N> reduce_among(Vec<T, N> x) {
  constexpr int kSpan = Count * Stride;
  const auto within_warp = [&x] {
    KILN_UNROLL for (int step = Stride; step < kSpan && step < 32; step *= 2) {
      KILN_LANES(N) x[lane] = combine<Kind>(x[lane], shuffle_xor(x[lane], step));
    }
  };
  within_warp();
  if constexpr (kSpan > 32) {
    constexpr int kWarps = kSpan / 32;
    constexpr int kTeamsInWarp = Stride < 32 ? Stride : 32;
    constexpr int kWarpsApart = Stride / kTeamsInWarp;
    __shared__ T partial[Threads / 32][N][kTeamsInWarp];
    const int warp = threadIdx.x / 32;
    const int place = threadIdx.x % 32;
    __syncthreads();  // An earlier call may still be reading.
    if (place < Stride) {
      KILN_LANES(N) partial[warp][lane][place] = x[lane];
    }
    __syncthreads();
    if (Everywhere || warp % kWarps < kWarpsApart) {
      KILN_LANES(N) x[lane] = identity<Kind, T>();
      for (int other = place / Stride + warp % kWarpsApart; other < kWarps;
           other += 32 / kTeamsInWarp * kWarpsApart) {
        KILN_LANES(N)
          x[lane] =
              combine<Kind>(x[lane], partial[warp / kWarps * kWarps + other][lane][place % Stride]);
      }
      within_warp();
    }
  }
  return x;
}

template <Reduction Kind, int Threads, int Count, class T>
KILN_INLINE T reduce_one_among(T x) {
  return reduce_among<Kind, Threads, Count>(Vec<T, 1>{x})[0];
}

/// The inclusive scan of one value from each thread. `carry` precedes them all, and becomes the
/// total.
template <Reduction Kind, int Threads, class T>
KILN_INLINE T scan_block(T x, T& carry) {
  __shared__ T totals[Threads / 32];
  const int warp = threadIdx.x / 32;
  const int place = threadIdx.x % 32;
  KILN_UNROLL for (int step = 1; step < 32; step *= 2) {
    const T earlier = shuffle_up(x, step);
    if (place >= step) x = combine<Kind>(earlier, x);
  }
  __syncthreads();
  if (place == 31) totals[warp] = x;
  __syncthreads();
  for (int other = 0; other < Threads / 32; ++other) {
    if (other == warp) x = combine<Kind>(carry, x);
    carry = combine<Kind>(carry, totals[other]);
  }
  return x;
}

}  // namespace kiln
