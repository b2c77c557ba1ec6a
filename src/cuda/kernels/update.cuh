#pragma once

// An `update` whose result may be the memory of its input. Only the new slots are then written.

#include "kernel.cuh"

namespace kiln {

struct Slots {
  Index begin, end;

  KILN_INLINE bool has(Index slot) const { return slot >= begin && slot < end; }
};

/// Those of the `count` slots from `start` that a cache of `size` has.
KILN_INLINE Slots new_slots(i64 start, Index count, Index size) {
  if (start >= size) return {size, size};
  const i64 end = start + count;
  return {start < 0 ? 0 : Index(start), end < 0 ? 0 : end < size ? Index(end) : size};
}

/// The cache is `lines()` x `cache_size()` slots x `vectors()`.
template <class K>
KILN_INLINE void update(const K& k) {
  await_inputs();
  const bool in_place = k.cache_in_place();
  const Index length = in_place ? least(k.cache_count(), k.cache_size()) : k.cache_size();
  for (Index i = Index(blockIdx.x) * K::kThreads + threadIdx.x;
       i < k.lines() * length * k.vectors(); i += k.blocks() * K::kThreads) {
    Index line = i;
    const Index vector = take_digit(line, k.vectors());
    Index slot = take_digit(line, length);
    if (in_place) {
      const Slots slots = new_slots(k.cache_start(line)[0], k.cache_count(), k.cache_size());
      slot += slots.begin;
      if (slot >= slots.end) continue;
    }
    k.finish(line, slot, vector, k.x(line, slot, vector), k.fetch(line, slot, vector));
  }
}

}  // namespace kiln
