#pragma once

// Norms of rows as short as a head's, within the kernel that reads them. A row has `Runs` runs of
// `Width` elements, which `read` gives. The result is a function that normalizes an element of the
// row, if that `exists`.

#include "reduction.cuh"

namespace kiln {

/// Counted from a `pivot` among its elements, the mean of a constant row is exact.
template <bool Center>
KILN_INLINE auto norm_from(auto mean_of, f32 pivot, f32 epsilon) {
  const f32 mean = Center ? pivot + mean_of([=](f32 x) { return x - pivot; }) : 0.f;
  const f32 scale = rsqrtf(mean_of([=](f32 x) { return (x - mean) * (x - mean); }) + epsilon);
  return [=](f32 x) { return (x - mean) * scale; };
}

/// One thread goes through the whole row, which for a few rows takes a fraction of a launch's time.
template <int Runs, int Width, bool Center>
KILN_INLINE auto norm_by_thread(bool exists, f32 epsilon, auto read) {
  const auto mean_of = [&](auto term) {
    Vec<f32, Width> sums = {};
#pragma unroll 4
    for (Index run = 0; exists && run < Runs; ++run) {
      // Neighbours begin with different runs, so their first load fetches the whole row.
      const Vec<f32, Width> x = read((run + threadIdx.x) % Runs);
      KILN_LANES(Width) sums[lane] += term(x[lane]);
    }
    KILN_LANES(Width - 1) sums[0] += sums[lane + 1];
    return sums[0] * (1.f / (Runs * Width));
  };
  return norm_from<Center>(mean_of, Center && exists ? read(0)[0] : 0.f, epsilon);
}

/// The whole warp calls it, and each `Runs` neighbouring threads have the same row.
template <int Runs, int Width, bool Center>
KILN_INLINE auto norm_by_team(bool exists, f32 epsilon, auto read) {
  const Vec<f32, Width> x = exists ? read(threadIdx.x % Runs) : Vec<f32, Width>{};
  const auto mean_of = [&](auto term) {
    f32 sum = 0;
    KILN_LANES(Width) sum += term(x[lane]);
    return reduce_one_among<Reduction::sum, 32, Runs>(sum) * (1.f / (Runs * Width));
  };
  const f32 pivot = Center ? shuffle(x[0], threadIdx.x % 32 / Runs * Runs) : 0.f;
  return norm_from<Center>(mean_of, pivot, epsilon);
}

}  // namespace kiln
