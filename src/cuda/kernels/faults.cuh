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
    u32 poison = 0;
    KILN_LANES(N / 2) poison = ptx::poison_f16x2(pack<f16>(x[2 * lane], x[2 * lane + 1]), poison);
    if (poison == 0) return;
  }
  constexpr f32 kRoundsToInfinity = 65520;
  const f32 infinity = __uint_as_float(0x7f800000);
  bool overflows = false;
  KILN_LANES(N) {
    const f32 magnitude = fabsf(x[lane]);
    overflows |= (magnitude >= kRoundsToInfinity) & (WasRounded | (magnitude < infinity));
  }
  if (overflows) report(status, site);
}

}  // namespace kiln
