#pragma once

// Running totals. Where a line has several parts, `fold` has left the total of each.

#include "fold.cuh"

namespace kiln {

/// The total of the parts before this one.
template <class K>
KILN_INLINE auto earlier_parts(const K& k, const Member<K>& me) {
  auto carry = Total<K>::empty().sum;
  if constexpr (K::kFoldSize > 0) {
    const auto* partial = reinterpret_cast<const Total<K>*>(k.partial_folds());
    Total<K> share = Total<K>::empty();
#pragma unroll 4
    for (Index part = me.rank; part < me.part; part += me.team)
      share.merge(partial[me.line * k.parts() + part]);
    scan_team<K::kKind>(me, share.sum, carry);
  }
  return carry;
}

/// A thread takes `kRun` vectors in a row. They lie along the line, or have one element.
template <class K>
KILN_INLINE void scan(const K& k) {
  const Member<K> me(k);
  await_inputs();
  auto carry = earlier_parts(k, me);
  using T = decltype(carry);
  for (Index start = me.first; start < me.last; start += K::kRun * me.team) {
    const Index step = start + me.rank * K::kRun;
    Vec<T, K::kWidth> x[K::kRun];
    KILN_LANES(K::kRun) x[lane] = k.x(me.outer, me.column, least(step + lane, me.last - 1));
    T total = identity<K::kKind, T>();
    KILN_UNROLL for (int i = 0; i < K::kRun; ++i) {
      KILN_LANES(K::kWidth) x[i][lane] = total = combine<K::kKind>(total, x[i][lane]);
    }
    const T before = scan_team<K::kKind>(me, total, carry);
    KILN_UNROLL for (int i = 0; i < K::kRun; ++i) {
      if (step + i >= me.last || !me.exists) continue;
      KILN_LANES(K::kWidth) x[i][lane] = combine<K::kKind>(before, x[i][lane]);
      k.finish(me.outer, me.column, step + i, x[i], k.fetch(me.outer, me.column, step + i));
    }
  }
}

/// The same over one line of booleans, whose running count tells each true one its place. The team
/// is the whole block, and lists the true ones in shared memory so that its stores are contiguous.
template <class K>
KILN_INLINE void compact(const K& k) {
  constexpr int kEach = K::kRun * K::kWidth;
  __shared__ u16 offsets[K::kThreads * kEach];
  const Member<K> me(k);
  await_inputs();
  auto found = earlier_parts(k, me);
  for (Index start = me.first; start < me.last && found < k.count(); start += K::kRun * me.team) {
    const Index step = start + me.rank * K::kRun;
    u32 chosen = 0;
    KILN_UNROLL for (int i = 0; i < K::kRun; ++i) {
      const auto x = k.x(0, 0, step + i, step + i < me.last);
      KILN_LANES(K::kWidth) chosen |= u32(x[lane]) << (i * K::kWidth + lane);
    }
    int listed = 0;
    for (int i = scan_team<Reduction::sum>(me, __popc(chosen), listed); chosen != 0; ++i) {
      offsets[i] = me.rank * kEach + __ffs(chosen) - 1;
      chosen &= chosen - 1;
    }
    __syncthreads();
    for (int i = me.rank; i < listed && found + i < k.count(); i += me.team)
      k.finish(found + i, {start * K::kWidth + offsets[i]}, k.fetch(found + i));
    found += listed;
  }
  if (me.part + 1 < k.parts()) return;
  for (Index place = found + me.rank; place < k.count(); place += me.team)
    k.finish(place, {0}, k.fetch(place));
}

}  // namespace kiln
