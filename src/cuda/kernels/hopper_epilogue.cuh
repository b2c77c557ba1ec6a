#pragma once

#include "hopper_block.cuh"

namespace kiln {

/// Turns the sums of one tile of `hopper_matmul` into results. A thread holds them as runs of eight
/// neighbouring columns, which usually go straight from its registers.
template <class K>
class HopperEpilogue {
 public:
  using Block = HopperBlock<K>;
  using Sums = typename Block::Sums;

  KILN_INLINE HopperEpilogue(const Block& block, TilePlace tile, Sums& sums)
      : block_(block), k_(block.k), tile_(tile), sums_(sums) {}

  /// `compute` makes the sums, and is called once the first side inputs are on their way.
  template <class Compute>
  KILN_INLINE void run(Compute compute) const {
    if constexpr (K::kSplitK > 1) {
      finish_split(compute);
    } else if constexpr (kWidth == 8) {
      finish_runs(compute);
    } else {
      compute();
      finish_ragged();
    }
  }

  /// As `wgmma` leaves them, a thread has two columns of each eight. The four threads of a row
  /// trade those pairs.
  KILN_INLINE void gather_runs() const {
    KILN_UNROLL for (int run = 0; run < kRuns; ++run) {
      KILN_UNROLL for (int bit = 1; bit <= 2; ++bit) {
        const bool is_upper = (threadIdx.x & bit) != 0;
        KILN_LANES(8) {
          if ((lane / 2 & bit) != 0) continue;
          auto& low = sum_at(run, lane);
          auto& high = sum_at(run, lane + 2 * bit);
          const auto traded = shuffle_xor(is_upper ? low : high, bit);
          low = is_upper ? traded : low;
          high = is_upper ? high : traded;
        }
      }
    }
  }

  KILN_INLINE void normalize(u32 parity) const {
    const auto norms = block_.table(block_.team());
    norms.await(parity);
    KILN_UNROLL for (int run = 0; run < kRuns; ++run) {
      const Vec<f32, 8> x = norms.normalized(run_row(run), run_column(run), run_of(run));
      KILN_LANES(8) sum_at(run, lane) = x[lane];
    }
    norms.release();
  }

 private:
  using Side = typename K::Side;
  static constexpr int kWidth = K::kResultWidth;
  static constexpr int kSlabs = Block::kSlabs;
  static constexpr int kRuns = Block::kRuns;
  /// The runs whose side inputs are on the way.
  static constexpr int kAhead = kRuns < K::kAhead ? kRuns : K::kAhead;
  static constexpr int kPartWidth = K::kSplitK == 1 ? K::kTileN : 32;

  // Within the tile. Runs go down first, so that neighbours share their bias.
  KILN_INLINE int run_row(int run) const {
    return block_.slab_top(run / 2 % kSlabs) + block_.warp % 4 * 16 + threadIdx.x % 32 / 4 +
           run % 2 * 8;
  }
  KILN_INLINE int run_column(int run) const {
    return run / (2 * kSlabs) * 32 + threadIdx.x % 4 * 8;
  }
  KILN_INLINE auto& sum_at(int run, int lane) const {
    return sums_[run / 2 % kSlabs][run / (2 * kSlabs) * 16 + lane / 2 * 4 + run % 2 * 2 + lane % 2];
  }
  KILN_INLINE Vec<f32, 8> run_of(int run) const {
    Vec<f32, 8> values;
    KILN_LANES(8) values[lane] = sum_at(run, lane);
    return values;
  }

  /// The row of the result at a position, or one past the last.
  KILN_INLINE int row_at(Index position) const {
    if constexpr (K::kShifts > 1) {
      const Index x = take_digit(position, k_.line_positions());
      return x < k_.line_results() ? position * k_.line_results() + x : k_.rows();
    }
    return position;
  }

  KILN_INLINE Side fetch(int position, int column) const {
    return k_.fetch(tile_.batch, least(row_at(position), k_.rows() - 1),
                    unsigned_div(least(column, k_.columns() - kWidth), kWidth));
  }

  KILN_INLINE void finish(int position, int column, const Vec<f32, kWidth>& values,
                          const Side& side, Suspicion* suspicion = nullptr, int run = 0) const {
    const int row = row_at(position);
    const bool has_whole_tiles = K::kShifts == 1 && k_.rows() % (K::kTileM * K::kMulticast) == 0;
    const bool has_row = has_whole_tiles || row < k_.rows();
    const bool has_column = k_.columns() % K::kTileN == 0 || column < k_.columns();
    const bool inside = has_row && has_column;
    const auto store = [&] {
      return k_.finish(tile_.batch, row, unsigned_div(column, kWidth), values, side,
                       {suspicion, inside});
    };
    if constexpr (K::kMeasures) {
      if (suspicion != nullptr) {
        return moments_[kPartWidth > 32 ? run % (2 * kSlabs) : 0].see(
            k_, run / (2 * kSlabs) % (kPartWidth / 32), row, column, store(), has_row, has_column);
      }
    }
    if (inside || suspicion != nullptr) store();
  }

  KILN_INLINE Side fetch_run(int run) const {
    return fetch(tile_.top + run_row(run), tile_.left + run_column(run));
  }
  KILN_INLINE void finish_run(int run, const Vec<f32, 8>& values, const Side& side,
                              Suspicion* suspicion = nullptr) const {
    finish(tile_.top + run_row(run), tile_.left + run_column(run), values, side, suspicion, run);
  }

  template <class Compute>
  KILN_INLINE void finish_runs(Compute compute) const {
    constexpr int kBatch = 2 * kSlabs < kAhead ? 2 * kSlabs : kAhead;
    Side sides[kRuns];
    KILN_UNROLL for (int run = 0; run < kAhead; ++run) sides[run] = fetch_run(run);
    compute();
    Suspicion suspicion;
    KILN_UNROLL for (int first = 0; first < kRuns; first += kBatch) {
      KILN_UNROLL for (int run = first; run < first + kBatch; ++run) {
        finish_run(run, run_of(run), sides[run], &suspicion);
      }
      KILN_UNROLL for (int run = first + kAhead; run < first + kAhead + kBatch; ++run) {
        if (run < kRuns) sides[run] = fetch_run(run);
      }
    }
    settle<kRuns>(
        suspicion, [&](int run) { return run_of(run); },
        [&](int run, const Vec<f32, 8>& values) { finish_run(run, values, fetch_run(run)); });
  }

  /// Rows that are not whole runs go through shared memory, so that a warp still stores along one.
  /// Each row's stores lag by a few columns, to begin where a 32-byte sector of a dense result
  /// does.
  KILN_INLINE void finish_ragged() const {
    constexpr int kPitch = 44;  // The run before, 32 columns, and a gap that spreads the banks.
    constexpr int kPerRow = 32 / kWidth;
    const int place = threadIdx.x % 32;
    f32* patch =
        reinterpret_cast<f32*>(dynamic_shared() + Block::kScratch) + block_.warp * 16 * kPitch;
    KILN_UNROLL for (int run = 0; run < kRuns + 2 * kSlabs; run += 2) {
      KILN_UNROLL for (int half = 0; half < 2; ++half) {
        const int start = (half * 8 + place / 4) * kPitch;
        if (run >= 2 * kSlabs && place % 4 == 3)
          store<8>(patch, start, run_of(run - 2 * kSlabs + half));
        if (run < kRuns) store<8>(patch, start + 8 + place % 4 * 8, run_of(run + half));
      }
      __syncwarp();
      const int top = tile_.top + run_row(run) - place / 4;
#pragma unroll 8
      for (int row = place / kPerRow; row < 16; row += kWidth) {
        const int offset = place % kPerRow * kWidth - u32(top + row) * (k_.columns() % 8) % 8;
        const int column = run / (2 * kSlabs) * 32 + offset;
        if ((run >= 2 * kSlabs || column >= 0) && (run < kRuns || column < K::kTileN)) {
          finish(top + row, tile_.left + column, load<kWidth>(patch, row * kPitch + 8 + offset),
                 fetch(top + row, tile_.left + column));
        }
      }
      __syncwarp();
    }
  }

  /// The blocks of the cluster own the runs in turn. Each thread sends its sums for a run to its
  /// counterpart in the owner, which adds them up in a fixed order. With `kSumsInRing` they take
  /// the place of the stages, once all blocks are done with those.
  template <class Compute>
  KILN_INLINE void finish_split(Compute compute) const {
    constexpr int kOwned = (kRuns + K::kSplitK - 1) / K::kSplitK;
    const auto slot = [&](int owned, int sender, int half) {
      return Block::kScratch +
             16 * (((owned * K::kSplitK + sender) * 2 + half) * Block::kConsumers + threadIdx.x);
    };
    const auto owned_run = [&](int i) { return i * K::kSplitK + block_.rank; };
    Side sides[kOwned];
    KILN_UNROLL for (int i = 0; i < kOwned; ++i) sides[i] = fetch_run(owned_run(i));
    compute();
    if (K::kSumsInRing) meet_cluster();
    KILN_UNROLL for (int run = 0; run < kRuns; ++run) {
      const Vec<f32, 8> x = run_of(run);
      KILN_UNROLL for (int half = 0; half < 2; ++half) {
        send(run % K::kSplitK, block_.base + slot(run / K::kSplitK, block_.rank, half),
             block_.received(), x[4 * half], x[4 * half + 1], x[4 * half + 2], x[4 * half + 3]);
      }
    }
    block_.received().wait(0);
    arrive_in_cluster();

    Vec<f32, 8> totals[kOwned] = {};
    KILN_UNROLL for (int i = 0; i < kOwned; ++i) {
      const int run = owned_run(i);
      if (run >= kRuns) break;
      KILN_UNROLL for (int part = 0; part < 2 * K::kSplitK; ++part) {
        const auto x = load<4>(
            reinterpret_cast<const f32*>(dynamic_shared() + slot(i, part / 2, part % 2)), 0);
        KILN_LANES(4) totals[i][part % 2 * 4 + lane] += x[lane];
      }
      if constexpr (K::kNormalizes) {
        if (i == 0) block_.table(0).await(0);
        totals[i] = block_.table(0).normalized(run_row(run), run_column(run), totals[i]);
      }
    }
    store_and_settle([&](Suspicion* suspicion) {
      KILN_UNROLL for (int i = 0; i < kOwned; ++i) {
        if (owned_run(i) < kRuns) finish_run(owned_run(i), totals[i], sides[i], suspicion);
      }
    });
    wait_for_cluster();  // No block exits while its sums are on their way.
  }

  const Block& block_;
  const K& k_;
  TilePlace tile_;
  Sums& sums_;
  mutable PartMoments<K, kPartWidth> moments_[2 * kSlabs];  ///< Of each of the thread's rows.
};

}  // namespace kiln
