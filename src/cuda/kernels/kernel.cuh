#pragma once

// What generated code calls. The source defines `Index`, as a 32-bit or a 64-bit integer, first.

#include "faults.cuh"
#include "packed.cuh"

namespace kiln {

using UnsignedIndex = Conditional<sizeof(Index) == 4, u32, u64>;

KILN_INLINE Index least(Index a, Index b) { return a < b ? a : b; }
KILN_INLINE Index greatest(Index a, Index b) { return a < b ? b : a; }

// Divisors are positive. Dividing without a sign saves the instructions that would fix it up.
KILN_INLINE Index unsigned_div(Index a, Index b) { return UnsignedIndex(a) / UnsignedIndex(b); }
KILN_INLINE Index unsigned_mod(Index a, Index b) { return UnsignedIndex(a) % UnsignedIndex(b); }
KILN_INLINE Index floor_div(Index a, Index b) { return a / b - (a % b < 0); }
KILN_INLINE Index floor_mod(Index a, Index b) { return a - floor_div(a, b) * b; }
KILN_INLINE Index ceil_div(Index a, Index b) { return unsigned_div(a + b - 1, b); }

/// An index from a tensor: counted from the end if it is negative, and -1 if it lies outside.
KILN_INLINE Index resolve_index(i64 index, Index size) {
  if (index < 0) index += size;
  return index >= 0 && index < size ? Index(index) : -1;
}

/// How far `position` lies into the `count` positions from `start`, and -1 if it lies outside.
KILN_INLINE Index offset_in_window(Index position, i64 start, Index count) {
  const u64 offset = u64(position) - u64(start);
  return offset < u64(count) ? Index(offset) : -1;
}

/// Takes the lowest digit, of the given base, off a position.
KILN_INLINE Index take_digit(Index& position, Index base) {
  const Index digit = unsigned_mod(position, base);
  position = unsigned_div(position, base);
  return digit;
}

template <class T>
constexpr bool is_real = is_same<T, f32> || is_same<T, f64>;

/// Of a type that is computed in. The infinities, where it has them.
template <class T>
KILN_INLINE T highest() {
  if constexpr (is_real<T>) {
    return bitcast<f32, u32>(0x7f800000u);
  } else {
    return T(~0ull >> (64 - 8 * sizeof(T) + (T(-1) < T(0))));
  }
}

template <class T>
KILN_INLINE T lowest() {
  if constexpr (is_real<T>) {
    return -highest<T>();
  } else {
    return T(-1) < T(0) ? T(~u64(highest<T>())) : T(0);
  }
}

/// A kernel may start while its predecessor still runs. Until it has called this, it touches only
/// weights, its program's inputs, and outputs that it alone writes: a program's first launch
/// overlaps nothing, so those are free. Its successor may then start in turn.
KILN_INLINE void await_inputs() {
  wait_for_prior_grid();
  launch_dependents();
}

/// What `Executable` allows a kernel that joins waves.
enum class Overlap : i64 {
  usual,
  /// It is in one wave with its predecessor, which has waited for all that either reads before it
  /// let this one start.
  beside_prior,
  /// It is over too soon to hide its successor's launch, so that one starts before the wait.
  hastens_next,
};

template <class K>
KILN_INLINE void await_inputs(const K& kernel) {
  if (kernel.overlap == Overlap::hastens_next) launch_dependents();
  kernel.overlap == Overlap::beside_prior ? acquire_memory() : wait_for_prior_grid();
  launch_dependents();
}

/// So that whoever waits for the last kernel of a wave has waited for all.
template <class K>
KILN_INLINE void end_after_prior(const K& kernel) {
  if (kernel.overlap == Overlap::beside_prior && blockIdx.x == 0 && threadIdx.x == 0)
    wait_for_prior_grid();
}

/// Which of `count` pieces of work comes at `place`. A kernel that allows it may be told to go
/// backwards, and so begins with what its predecessor has left in the L2 cache.
template <class K>
KILN_INLINE Index in_turn(const K& kernel, Index place, Index count) {
  return kernel.is_reversed != 0 ? count - 1 - place : place;
}

template <class K>
KILN_INLINE Index block_in_turn(const K& kernel) {
  return in_turn(kernel, blockIdx.x, kernel.grid_size());
}

/// `await_inputs` and `kernel.fetch`, with the fetch first if it reads only weights.
template <class K, class... Coordinates>
KILN_INLINE typename K::Side await_and_fetch(const K& kernel, Coordinates... at) {
  if (!K::kFixedSide) await_inputs(kernel);
  const typename K::Side side = kernel.fetch(at...);
  if (K::kFixedSide) await_inputs(kernel);
  return side;
}

}  // namespace kiln
