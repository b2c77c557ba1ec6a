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

/// Reports a lane that is finite, but infinite in float16. With `WasRounded`, the lanes come from
/// float16 that a library has stored, and any infinity counts.
template <bool WasRounded = false, int N>
KILN_INLINE void check_f16(const Vec<f32, N>& x, FaultRecord* status, i64 site) {
  if constexpr (N > 1) {
    // A store makes these pairs anyway, so the usual case costs one instruction for two lanes.
    // Two sums halve the wait before the branch.
    u32 poison[2] = {};
    KILN_LANES(N / 2)
      poison[lane % 2] =
          ptx::poison_f16x2(pack<f16>(x[2 * lane], x[2 * lane + 1]), poison[lane % 2]);
    if ((poison[0] | poison[1]) == 0) return;
  }
  // This is repeated in every unrolled epilogue, so it is kept short. Without their signs, floats
  // order as their bits do, and those below 65,520, the first to round up, wrap around to the top.
  constexpr u32 kFirst = 0x477ff000u << 1;
  constexpr u32 kInfinity = 0x7f800000u << 1;
  u32 nearest = ~0u;
  KILN_LANES(N) nearest = min(nearest, (__float_as_uint(x[lane]) << 1) - kFirst);
  if (nearest < kInfinity - kFirst + WasRounded) report(status, site);
}

}  // namespace kiln
