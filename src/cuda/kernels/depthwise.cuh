#pragma once

// A convolution with one filter for each channel, which does too little arithmetic for a product. A
// thread takes a vector of channels in a *run* of `kRun` pixels in each of `kDown` rows, so that
// each pixel that it loads serves several taps. It holds `kTaps` taps in registers at a time. A
// filter that `kIsSmall` is unrolled whole.

#include "fold.cuh"

namespace kiln {

/// Adds `Taps` taps of row `r` of the filter, from column `first` on, to the sums of a run. `pixel`
/// gives the image at an offset from the first window's edge.
template <int Taps, class K, class Lanes, class Pixel>
KILN_INLINE void add_taps(const K& k, Lanes* sums, int r, int first, Index channel, Pixel pixel) {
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

/// The whole filter, for a run of several rows. Each line of the image is loaded once, and serves
/// every row whose window it lies in.
template <class K, class Lanes>
KILN_INLINE void add_rows(const K& k, Lanes* sums, Index channel, auto pixels_of) {
  static_assert(K::kIsSmall && K::kDilationY == 1 && K::kDilationX == 1);
  constexpr int kReach = (K::kRun - 1) * K::kStrideX + K::kFilterWidth;
  KILN_UNROLL for (int down = 0; down < (K::kDown - 1) * K::kStrideY + K::kFilterHeight; ++down) {
    Lanes line[kReach];
    KILN_LANES(kReach) line[lane] = pixels_of(down)(lane);
    KILN_UNROLL for (int own = 0; own < K::kDown; ++own) {
      const int r = down - own * K::kStrideY;
      if (r < 0 || r >= K::kFilterHeight) continue;
      add_taps<K::kFilterWidth>(k, sums + own * K::kRun, r, 0, channel,
                                [&](int offset) { return line[offset]; });
    }
  }
}

/// Each weight is needed once, so a miss in the L2 cache would be the longest wait of all.
template <class K>
KILN_INLINE void prefetch_filter(const K& k, Index channel) {
  if constexpr (K::kFixedWeights && K::kIsSmall) {
    KILN_LANES(K::kFilterHeight* K::kFilterWidth) prefetch_l2(k.weight_address(lane, channel));
  }
}

/// Computes and stores the run from `column` on. `store(finish, exists)` calls the epilogue of a
/// pixel.
template <class K>
KILN_INLINE void convolve_run(const K& k, Index image, Index row, Index column, Index channel,
                              auto store) {
  using Lanes = Vec<Compute<typename K::Element>, K::kResultWidth>;
  constexpr int kCount = K::kDown * K::kRun;
  const auto y_of = [&](int i) { return row + i / K::kRun; };
  const auto x_of = [&](int i) { return column + i % K::kRun; };
  const auto fetch = [&](int i) {
    return k.fetch(image, K::kDown > 1 ? least(y_of(i), k.rows() - 1) : row,
                   least(x_of(i), k.columns() - 1), channel);
  };
  typename K::Side sides[kCount];
  const auto fetch_sides = [&] {
    KILN_LANES(kCount) sides[lane] = fetch(lane);
  };
  const auto pixels_of = [&](int down) {
    const Index y = row * K::kStrideY + down - k.top();
    return [&, y](int offset) {
      const Index x = column * K::kStrideX + offset - k.left();
      return k.x(image, y, x, channel, (y >= 0) & (y < k.height()) & (x >= 0) & (x < k.width()));
    };
  };

  Lanes sums[kCount] = {};
  if constexpr (K::kDown > 1) {
    add_rows(k, sums, channel, pixels_of);
    fetch_sides();
  } else if constexpr (K::kIsSmall) {
    fetch_sides();
    KILN_UNROLL for (int r = 0; r < K::kFilterHeight; ++r)
        add_taps<K::kFilterWidth>(k, sums, r, 0, channel, pixels_of(r * K::kDilationY));
  } else {
    constexpr int kLeft = K::kFilterWidth % K::kTaps;
#pragma unroll 1
    for (int r = 0; r < K::kFilterHeight; ++r) {
      const auto pixels = pixels_of(r * K::kDilationY);
#pragma unroll 1
      for (int first = 0; first + kLeft < K::kFilterWidth; first += K::kTaps)
        add_taps<K::kTaps>(k, sums, r, first, channel, pixels);
      if constexpr (kLeft > 0)
        add_taps<kLeft>(k, sums, r, K::kFilterWidth - kLeft, channel, pixels);
    }
    fetch_sides();
  }
  const auto exists = [&](int i) {
    return x_of(i) < k.columns() && (k.rows() % K::kDown == 0 || y_of(i) < k.rows());
  };
  const auto finish = [&](int i, const Lanes& values, const auto& side, Suspicion* suspicion) {
    return k.finish(image, y_of(i), x_of(i), channel, values, side, {suspicion, exists(i)});
  };
  Suspicion suspicion;
  KILN_UNROLL for (int i = 0; i < kCount; ++i)
      store([&] { return finish(i, sums[i], sides[i], &suspicion); }, exists(i));
  settle<kCount>(
      suspicion, [&](int i) { return sums[i]; },
      [&](int i, const Lanes& values) { finish(i, values, fetch(i), nullptr); });
}

template <class K>
KILN_INLINE void depthwise(const K& k) {
  Index image = block_in_turn(k) * K::kThreads + threadIdx.x;
  const Index channel = take_digit(image, k.vectors());
  const Index column = take_digit(image, ceil_div(k.columns(), K::kRun)) * K::kRun;
  const Index row = take_digit(image, ceil_div(k.rows(), K::kDown)) * K::kDown;
  if (in_turn(k, image, k.images()) == 0 && row == 0 && column == 0) prefetch_filter(k, channel);
  await_inputs(k);
  if (image < k.images())
    convolve_run(k, image, row, column, channel, [](auto finish, bool) { finish(); });
}

/// Also folds each channel of each image, as a squeeze-and-excite layer needs. A block takes
/// `kVectors` vectors of channels in `kRuns` runs at a time, and one of `parts()` shares of an
/// image's runs.
template <class K>
KILN_INLINE void depthwise_with_totals(const K& k) {
  using Fold = typename K::Fold;
  constexpr int kWidth = K::kResultWidth;
  constexpr int kChannels = K::kVectors * kWidth;
  __shared__ Fold folds[K::kRuns][kChannels];
  Index image = block_in_turn(k);
  const Index first_vector = take_digit(image, k.vectors() / K::kVectors) * K::kVectors;
  const Index part = take_digit(image, k.parts());
  const int vector = threadIdx.x % K::kVectors;
  const int slot = threadIdx.x / K::kVectors;
  if (in_turn(k, image, k.images()) == 0 && part == 0 && slot == 0)
    prefetch_filter(k, first_vector + vector);
  await_inputs(k);

  if (slot < K::kRuns) {
    Vec<Fold, kWidth> own;
    KILN_LANES(kWidth) own[lane] = Fold::empty();
    const Index across = ceil_div(k.columns(), K::kRun);
    const Index all = ceil_div(k.rows(), K::kDown) * across;
#pragma unroll 1
    for (Index run = part * K::kRuns + slot; run < all; run += k.parts() * K::kRuns) {
      convolve_run(k, image, unsigned_div(run, across) * K::kDown,
                   unsigned_mod(run, across) * K::kRun, first_vector + vector,
                   [&](auto finish, bool exists) {
                     const auto x = finish();
                     KILN_LANES(kWidth) own[lane].merge(exists ? Fold{x[lane]} : Fold::empty());
                   });
      if (k.parts() * K::kRuns >= all) break;  // Where the compiler sees that, there is no loop.
    }
    KILN_LANES(kWidth) folds[slot][vector * kWidth + lane] = own[lane];
  }
  __syncthreads();

  // Four threads share a channel.
  for (int first = 0; first < kChannels; first += K::kThreads / 4) {
    const int wanted = first + threadIdx.x / 4;
    Fold total = Fold::empty();
    KILN_UNROLL for (int i = 0; i < K::kRuns; i += 4) {
      if (wanted < kChannels && i + threadIdx.x % 4 < K::kRuns)
        total.merge(folds[i + threadIdx.x % 4][wanted]);
    }
    total.sum = reduce_one_among<K::kKind, K::kThreads, 4>(total.sum);
    if (wanted >= kChannels || threadIdx.x % 4 != 0) continue;
    const Index channel = first_vector * kWidth + wanted;
    if (k.parts() == 1) {
      k.store_total(image, channel, {total.result(k.rows() * k.columns())});
    } else if constexpr (K::kFoldSize > 0) {
      const Index line = image * k.vectors() * kWidth + channel;
      reinterpret_cast<Fold*>(k.partial_folds())[line * k.parts() + part] = total;
    }
  }
}

}  // namespace kiln
