#pragma once

// Teams of threads that each work through one line of a tensor, or one part of a line.

#include "reduction.cuh"

namespace kiln {

/// A thread's share of `lines()` lines of `steps()` vectors, each cut into `parts()` parts of
/// `chunk()` steps. A team has `team()` threads, a power of two. Neighbouring threads and a
/// vector's lanes follow the memory: along a line, or if `kAcross` across `columns()` lines side by
/// side.
template <class K>
struct Member {
  KILN_INLINE explicit Member(const K& k) : team(int(k.team())) {
    const unsigned teams = K::kThreads / team;
    stride = K::kAcross ? teams : 1;
    rank = K::kAcross ? threadIdx.x / teams : threadIdx.x % team;
    Index block = blockIdx.x;
    part = 0;
    if (k.parts() > 1) {
      part = block;
      block = take_digit(part, ceil_div(k.lines(), teams));
    }
    line = block * teams + (K::kAcross ? threadIdx.x % teams : threadIdx.x / team);
    exists = line < k.lines();
    outer = line = least(line, k.lines() - 1);
    column = take_digit(outer, k.columns());
    first = part * k.chunk();
    last = least(first + k.chunk(), k.steps());
  }

  int team;
  int stride;  ///< From one thread of the team to the next.
  int rank;
  bool exists;  ///< A team past the last line repeats that one, since barriers need all threads.
  Index line, outer, column;
  Index part, first, last;  ///< The same for the whole block.
};

template <class T>
KILN_INLINE T shuffle_words_down(T value, int delta) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  KILN_LANES(int(sizeof(words) / 4)) words[lane] = shuffle_down(words[lane], delta);
  memcpy(&value, words, sizeof(T));
  return value;
}

/// Merges the folds of a team, lane by lane, into those of its first thread. The whole block calls
/// it.
template <class K, class Fold, int N>
KILN_INLINE void merge_team(const Member<K>& me, Vec<Fold, N>& folds) {
  __shared__ Fold slots[N][K::kThreads / 2];
  const int span = me.team * me.stride;
  const int place = threadIdx.x & (span - 1);
#pragma unroll 1
  for (int half = span / 2; half >= me.stride; half /= 2) {
    Vec<Fold, N> others;
    if (half >= 32) {
      const int slot = (threadIdx.x - place) / 2 + (place & (half - 1));
      if (place >= half && place < 2 * half) {
        KILN_LANES(N) slots[lane][slot] = folds[lane];
      }
      __syncthreads();
      KILN_LANES(N) others[lane] = slots[lane][slot];
      __syncthreads();
    } else {
      KILN_LANES(N) others[lane] = shuffle_words_down(folds[lane], half);
    }
    KILN_LANES(N) folds[lane].merge(others[lane]);
  }
}

/// What precedes a thread's `x` in its team. `carry` precedes them all, and becomes the total. The
/// whole block calls it.
template <Reduction Kind, class K, class T>
KILN_INLINE T scan_team(const Member<K>& me, T x, T& carry) {
  __shared__ T totals[K::kThreads];
  const int span = me.team * me.stride;
  // The team's threads within one warp are scanned first.
  const int piece = greatest(least(span, 32), me.stride);
  const int place = threadIdx.x & (piece - 1);
  T before = identity<Kind, T>();
  if (me.stride < piece) {
    for (int step = me.stride; step < piece; step *= 2) {
      const T earlier = shuffle_up(x, step);
      if (place >= step) x = combine<Kind>(earlier, x);
    }
    const T earlier = shuffle_up(x, me.stride);
    if (place >= me.stride) before = earlier;
  }
  const int end = piece - me.stride + (place & (me.stride - 1));
  if (span <= 32) {
    before = combine<Kind>(carry, before);
    carry = combine<Kind>(carry, shuffle(x, threadIdx.x % 32 - place + end));
    return before;
  }
  __syncthreads();
  totals[threadIdx.x] = x;
  __syncthreads();
  for (int i = 0; i < span; i += piece) {
    const int start = (threadIdx.x & -span) + i;
    if (start + place == threadIdx.x) before = combine<Kind>(carry, before);
    carry = combine<Kind>(carry, totals[start + end]);
  }
  return before;
}

}  // namespace kiln
