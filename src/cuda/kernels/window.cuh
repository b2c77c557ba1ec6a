#pragma once

// Sliding windows that do too little arithmetic for a matrix product.

#include "reduction.cuh"

namespace kiln {

/// A thread for each of `count()` result vectors, whose window has `kRows` rows of `kColumns` taps.
/// `x` gives the identity in the padding.
template <class K>
KILN_INLINE void pool(const K& k) {
  using T = Compute<typename K::Element>;
  using Sum = Accumulator<K::kKind, T>;
  const Index i = Index(blockIdx.x) * K::kThreads + threadIdx.x;
  const auto side = await_and_fetch(k, least(i, k.count() - 1));
  if (i >= k.count()) return;

  Vec<Sum, K::kResultWidth> totals;
  KILN_LANES(K::kResultWidth) totals[lane] = identity<K::kKind, Sum>();
  Index inside = 0;
  // About nine loads are in flight.
  constexpr int kColumnsAtOnce = K::kColumns <= 16 ? K::kColumns : 8;
  constexpr int kRowsAtOnce = K::kColumns <= 4 ? 9 / K::kColumns : 1;
#pragma unroll kRowsAtOnce
  for (int row = 0; row < K::kRows; ++row) {
#pragma unroll kColumnsAtOnce
    for (int column = 0; column < K::kColumns; ++column) {
      const auto x = k.x(i, row, column);
      KILN_LANES(K::kResultWidth) totals[lane] = combine<K::kKind>(totals[lane], Sum(x[lane]));
      inside += k.is_inside(i, row, column);
    }
  }
  Vec<T, K::kResultWidth> values;
  KILN_LANES(K::kResultWidth) values[lane] = conclude<K::kKind, T>(totals[lane], inside);
  k.finish(i, values, side);
}

/// Adds `Taps` taps of row `r` of the filter, from column `first` on, to the sums of a run. `pixel`
/// gives the image at an offset from the first window's edge.
template <int Taps, class K, class Lanes, class Pixel>
KILN_INLINE void add_taps(const K& k, Lanes (&sums)[K::kRun], int r, int first, Index channel,
                          Pixel pixel) {
  constexpr int kReach = (K::kRun - 1) * K::kStrideX + (Taps - 1) * K::kDilationX + 1;
  Lanes weights[Taps];
  KILN_LANES(Taps) weights[lane] = k.weight(r * K::kFilterWidth + first + lane, channel);
  KILN_UNROLL for (int offset = 0; offset < kReach; ++offset) {
    const Lanes x = pixel(first * K::kDilationX + offset);
    KILN_UNROLL for (int s = 0; s < Taps; ++s) {
      const int start = offset - s * K::kDilationX;
      if (start < 0 || start % K::kStrideX != 0 || start / K::kStrideX >= K::kRun) continue;
      KILN_LANES(K::kResultWidth) sums[start / K::kStrideX][lane] += x[lane] * weights[s][lane];
    }
  }
}

/// A convolution with one filter for each channel. A thread takes a vector of channels in a run of
/// `kRun` pixels of a row, so that each pixel that it loads serves several taps. It holds `kTaps`
/// taps in registers at a time. A filter that `kIsSmall` is unrolled whole.
template <class K>
KILN_INLINE void depthwise(const K& k) {
  using Lanes = Vec<Compute<typename K::Element>, K::kResultWidth>;
  Index rest = Index(blockIdx.x) * K::kThreads + threadIdx.x;
  const Index channel = take_digit(rest, k.vectors());
  const Index column = take_digit(rest, ceil_div(k.columns(), K::kRun)) * K::kRun;
  const Index row = take_digit(rest, k.rows());
  const Index image = least(rest, k.images() - 1);

  if constexpr (K::kFixedWeights && K::kIsSmall) {
    // Each weight is needed once, so a miss in the L2 cache would be the longest wait of all.
    KILN_UNROLL for (int tap = 0; tap < K::kFilterHeight * K::kFilterWidth; ++tap) {
      if (rest == 0 && row == 0 && column == 0) prefetch_l2(k.weight_address(tap, channel));
    }
  }
  await_inputs(k);
  if (rest >= k.images()) return;
  const auto fetch = [&](int i) {
    return k.fetch(image, row, least(column + i, k.columns() - 1), channel);
  };
  typename K::Side sides[K::kRun];
  const auto fetch_sides = [&] {
    KILN_LANES(K::kRun) sides[lane] = fetch(lane);
  };
  const auto pixels_of = [&](int r) {
    const Index y = row * K::kStrideY + r * K::kDilationY - k.top();
    return [&, y](int offset) {
      const Index x = column * K::kStrideX + offset - k.left();
      return k.x(image, y, x, channel, (y >= 0) & (y < k.height()) & (x >= 0) & (x < k.width()));
    };
  };

  Lanes sums[K::kRun] = {};
  if constexpr (K::kIsSmall) {
    fetch_sides();
    KILN_UNROLL for (int r = 0; r < K::kFilterHeight; ++r)
        add_taps<K::kFilterWidth>(k, sums, r, 0, channel, pixels_of(r));
  } else {
    constexpr int kLeft = K::kFilterWidth % K::kTaps;
#pragma unroll 1
    for (int r = 0; r < K::kFilterHeight; ++r) {
#pragma unroll 1
      for (int first = 0; first + kLeft < K::kFilterWidth; first += K::kTaps)
        add_taps<K::kTaps>(k, sums, r, first, channel, pixels_of(r));
      if constexpr (kLeft > 0)
        add_taps<kLeft>(k, sums, r, K::kFilterWidth - kLeft, channel, pixels_of(r));
    }
    fetch_sides();
  }
  const auto finish = [&](int i, const Lanes& values, const auto& side, Suspicion* suspicion) {
    k.finish(image, row, column + i, channel, values, side, {suspicion, column + i < k.columns()});
  };
  Suspicion suspicion;
  KILN_LANES(K::kRun) finish(lane, sums[lane], sides[lane], &suspicion);
  settle<K::kRun>(
      suspicion, [&](int i) { return sums[i]; },
      [&](int i, const Lanes& values) { finish(i, values, fetch(i), nullptr); });
}

}  // namespace kiln
