#pragma once

// How a kernel reports a fault. The status is host memory, which only a fault touches.

#include "packed.cuh"

namespace kiln {

/// As in `runtime/fault_sites.h`.
struct FaultRecord {
  i64 is_set;
  i64 index;
  i64 size;
};

/// Threads that race here write the same flags, and any one's index will do. There is no status
/// while tactics are timed.
KILN_INLINE void report(FaultRecord* status, i64 site) {
  if (status == nullptr) return;
  status[site].is_set = 1;
  status[0].is_set = 1;
}

/// The `check_index` primitive, for an index that `exists`.
template <bool FromEnd, class T>
KILN_INLINE T check_index(T index, i64 size, bool exists, FaultRecord* status, i64 site) {
  if (exists && (index < (FromEnd ? -size : 0) || index >= size) && status != nullptr) {
    status[site].index = index;
    status[site].size = size;
    report(status, site);
  }
  return index;
}

/// Whether any float16 that it has seen is an infinity or a NaN, for one instruction to a pair.
class Suspicion {
 public:
  template <int N>
  KILN_INLINE void see(const Packed<f16, N>& x) {
    KILN_LANES(N / 2) poison_[lane % 2] = ptx::poison_f16x2(x.bits.v[lane], poison_[lane % 2]);
  }
  KILN_INLINE bool is_raised() const { return (poison_[0] | poison_[1]) != 0; }

 private:
  u32 poison_[2] = {};  ///< Two sums halve the wait before a branch.
};

/// Takes the branches out of an epilogue, so that a thread can work on several results at once.
/// Checks of float16 go to a `suspicion`, which the caller must settle. A result that does not
/// exist is then computed like any other, and not stored.
struct Deferral {
  Suspicion* suspicion = nullptr;
  bool exists = true;
};

/// Reports a lane that is finite, but infinite in float16. With `WasRounded`, the lanes come from
/// float16 that a library has stored, and any infinity counts.
template <bool WasRounded = false, int N>
KILN_INLINE void check_lanes(const Vec<f32, N>& x, FaultRecord* status, i64 site) {
  // Without their signs, floats order as their bits do, and those below 65,520, the first to round
  // up, wrap around to the top.
  constexpr u32 kFirst = 0x477ff000u << 1;
  constexpr u32 kInfinity = 0x7f800000u << 1;
  u32 nearest = ~0u;
  KILN_LANES(N) nearest = min(nearest, (__float_as_uint(x[lane]) << 1) - kFirst);
  if (nearest < kInfinity - kFirst + WasRounded) report(status, site);
}

/// The same where a store has `rounded` them anyway, which makes the usual case cheap.
template <bool WasRounded = false, int N>
KILN_INLINE void check_f16(const Vec<f32, N>& x, const Packed<f16, N>& rounded, FaultRecord* status,
                           i64 site, Deferral deferral = {}) {
  if (deferral.suspicion != nullptr) return deferral.suspicion->see(rounded);
  Suspicion own;
  own.see(rounded);
  if (deferral.exists && own.is_raised()) check_lanes<WasRounded>(x, status, site);
}

template <bool WasRounded = false, int N>
KILN_INLINE void check_f16(const Vec<f32, N>& x, FaultRecord* status, i64 site,
                           Deferral deferral = {}) {
  if constexpr (N > 1) {
    check_f16<WasRounded>(x, packed<f16>(x), status, site, deferral);
  } else if (deferral.exists) {
    check_lanes<WasRounded>(x, status, site);
  }
}

/// Calls `store` with a suspicion. If that is raised, it calls it again with none, which tells an
/// overflow from an infinity that is meant.
template <class Store>
KILN_INLINE void store_and_settle(Store store) {
  Suspicion suspicion;
  store(&suspicion);
  if (suspicion.is_raised()) store(nullptr);
}

/// That second round for `Count` results, too many to unroll twice: `finish(i, result(i))` in a
/// loop.
template <int Count, class Result, class Finish>
KILN_INLINE void settle(const Suspicion& suspicion, Result result, Finish finish) {
  if (!suspicion.is_raised()) return;
#pragma unroll 1
  for (int wanted = 0; wanted < Count; ++wanted) {
    auto chosen = result(0);  // Registers cannot be indexed.
    KILN_UNROLL for (int i = 1; i < Count; ++i) {
      if (i == wanted) chosen = result(i);
    }
    finish(wanted, chosen);
  }
}

}  // namespace kiln
