#pragma once

// The product of few rows and weights of 16, 8 or 4 bits, whose time goes into reading those.
//
// The weights are the left operand of `mma`, 16 columns of the result at a time, and 8 rows are its
// right one. The order of a sum's terms is free, so a thread takes a run of weights as it lies in
// memory, and the rows wait in shared memory in the order that goes with it.
//
// A *step* is four runs of each column, one for each thread of a quad. In a *round*, a warp takes
// `kHeld` steps of `kTiles` x 16 columns, and refills each register with the next round's weights.
// `kTeam` warps share the depth, and a block makes `kRounds` rounds for each of its *strips*.

#include "gemv.cuh"
#include "weight_runs.cuh"

namespace kiln {

/// How a block that has the whole depth ends. `sum(result)` is the block's own, and `finish(result,
/// total, is_first)` stores one, where `is_first` says that it is the thread's `first_result`.
template <class K>
struct WholeDepth {
  KILN_INLINE void complete(auto sum, auto finish, int count) const {
    KILN_UNROLL for (int first = 0; first < count; first += K::kThreads) {
      if (first + threadIdx.x < count)
        finish(first + threadIdx.x, sum(first + threadIdx.x), first == 0);
    }
  }
  KILN_INLINE static int first_result() { return threadIdx.x; }
};

template <class K, class Exchange>
class ThinMatmul {
 public:
  KILN_INLINE explicit ThinMatmul(const K& k) : k_(k), strip_(blockIdx.x) {
    first_step_ = take_digit(strip_, K::kSplits) * K::kRounds * kRoundSteps;
    top_ = take_digit(strip_, ceil_div(k.rows(), K::kRows)) * K::kRows;
    if (k.batch() > 1) {
      batch_ = strip_;
      strip_ = take_digit(batch_, k.stride());
    }
  }

  KILN_INLINE void run() {
    sources_ = sources_of(strip_);
    KILN_LANES(K::kHeld) load(lane, 0);
    Index rounds_left =
        (has_one_strip() ? 1 : ceil_div(strips() - strip_, k_.stride())) * K::kRounds;
    // The next kernel starts once this one's last weights are asked for, to keep the memory busy.
    const bool is_early = rounds_left == 1;
    if (is_early) launch_dependents();
    if constexpr (K::kNormalizes) {
      normalize_row();
    } else {
      wait_for_prior_grid();
    }

    for (bool is_first = true; rounds_left > 0; strip_ += k_.stride(), is_first = false) {
      const typename K::Side side = fetch(Exchange::first_result());
      Sums sums = {};
#pragma unroll 1
      for (int round = 0; round < K::kRounds; ++round) {
        if (--rounds_left == 0 && !is_early) launch_dependents();
        if constexpr (!K::kNormalizes) {
          if (round % K::kStagedRounds == 0 && (is_first || K::kStagedRounds < K::kRounds))
            stage_rows(round);
        }
        const bool is_last = round + 1 == K::kRounds;
        if (is_last && !has_one_strip()) sources_ = sources_of(strip_ + k_.stride());
        KILN_UNROLL for (int held = 0; held < K::kHeld; ++held) {
          add_step(sums, held, round);
          if (!is_last || (!has_one_strip() && rounds_left > 0))
            load(held, is_last ? 0 : round + 1);
        }
      }
      finish(sums, side, is_first);
      if (has_one_strip()) return;
    }
  }

 private:
  using T = typename K::Element;
  using Run = Conditional<K::kQuantized, CodeRun<K>, PlainRun<K>>;
  using Sources = Vec<typename Run::Source, 2 * K::kTiles>;
  using Eight = Packed<T, 8>;
  static constexpr int kWidth = K::kResultWidth;
  static constexpr int kEights = Run::kLength / 8;  ///< In a run.
  static constexpr int kRowTiles = (K::kRows + 7) / 8;
  static constexpr int kRoundSteps = K::kTeam * K::kHeld;
  static constexpr int kStaged =
      K::kStagedRounds * kRoundSteps * 4 * kEights;  ///< Eights of a row.
  /// These two paddings spread rows over the banks.
  static constexpr int kPitch = kStaged | 4;
  static constexpr int kSharePitch = K::kColumns + 4;
  /// One `mma` must wait for the sums of the one before, so a lone tile has two.
  static constexpr int kChains = K::kTiles * kRowTiles == 1 && !K::kScalesSums ? 2 : 1;
  using Sums = f32[K::kTiles][kRowTiles][kChains][4];

  KILN_INLINE static Eight* staged() { return dynamic_shared<Eight>(); }
  KILN_INLINE static f32* shares() { return reinterpret_cast<f32*>(staged() + K::kRows * kPitch); }

  KILN_INLINE static int member() { return threadIdx.x / 32 % K::kTeam; }
  KILN_INLINE static int line() { return threadIdx.x % 32 / 4; }
  KILN_INLINE static int column_in_strip(int half_tile) {
    return threadIdx.x / 32 / K::kTeam * K::kTiles * 16 + half_tile * 8 + line();
  }
  KILN_INLINE static int step_of(int round, int held) {
    return round * kRoundSteps + member() * K::kHeld + held;
  }
  KILN_INLINE Index strips() const { return ceil_div(k_.columns(), K::kColumns); }
  KILN_INLINE bool has_one_strip() const { return k_.stride() == strips(); }
  KILN_INLINE Sources sources_of(Index strip) const {
    Sources sources;
    KILN_LANES(2 * K::kTiles)
      sources[lane].find(k_,
                         batch_ * k_.columns() +
                             least(strip * K::kColumns + column_in_strip(lane), k_.columns() - 1));
    return sources;
  }
  KILN_INLINE Index run_of(int round, int held) const {
    return (first_step_ + step_of(round, held)) * 4 + threadIdx.x % 4;
  }
  KILN_INLINE static bool exists(Index run) {
    return K::kSplits * K::kRounds * kRoundSteps * 4 == K::kRuns || run < K::kRuns;
  }

  KILN_INLINE void load(int held, int round) {
    const Index run = run_of(round, held);
    KILN_LANES(2 * K::kTiles) weights_[held][lane].load(sources_[lane], run, exists(run));
  }

  /// A quad finds the eights that its four runs need next side by side.
  KILN_INLINE static void put(int row, int eight, const Eight& x) {
    const int run = eight / kEights;
    staged()[row * kPitch + (run / 4 * kEights + eight % kEights) * 4 + run % 4] = Run::arranged(x);
  }

  KILN_INLINE void normalize_row() const {
    for (int eight = K::kSteps + threadIdx.x; eight < kStaged; eight += K::kThreads)
      put(0, eight, {});
    normalize_prologue(
        k_, [] { wait_for_prior_grid(); },
        [](Index eight, const Vec<f32, 8>& x) { put(0, eight, packed<T>(x)); });
  }

  /// Rows that lie in memory as they are multiplied, or else (`kRoundsRows`) in float32.
  KILN_INLINE auto load_eight(Index row, Index eight) const {
    const Index line = batch_ * k_.rows() + least(row, k_.rows() - 1);
    const bool valid = exists(unsigned_div(eight, kEights));
    if constexpr (K::kRoundsRows) {
      return k_.a(line, eight, valid);
    } else {
      return load_packed<8>(k_.a(line), 8 * eight, valid);
    }
  }
  KILN_INLINE Eight rounded(const auto& x) const {
    if constexpr (K::kRoundsRows) {
      return packed<T>(k_.round_a(x));
    } else {
      return x;
    }
  }

  KILN_INLINE void stage_rows(int round) const {
    constexpr int kEach = (K::kRows * kStaged + K::kThreads - 1) / K::kThreads;
    constexpr int kBatch = kEach < 8 ? kEach : 8;
    const Index first = (first_step_ + round * kRoundSteps) * 4 * kEights;
    if (round > 0) __syncthreads();
#pragma unroll 1
    for (int done = 0; done < kEach; done += kBatch) {
      const auto place = [&](int i) { return (done + i) * K::kThreads + threadIdx.x; };
      decltype(load_eight(0, 0)) x[kBatch];
      KILN_LANES(kBatch)
        x[lane] = load_eight(top_ + place(lane) / kStaged, first + place(lane) % kStaged);
      KILN_LANES(kBatch) {
        if (place(lane) < K::kRows * kStaged)
          put(place(lane) / kStaged, place(lane) % kStaged, rounded(x[lane]));
      }
    }
    __syncthreads();
  }

  /// `x(which, row_tile)` gives the rows' elements.
  KILN_INLINE void multiply(Sums& sums, int held, auto x) const {
    KILN_UNROLL for (int which = 0; which < kEights; ++which) {
      Eight rows[kRowTiles];
      KILN_LANES(kRowTiles) rows[lane] = x(which, lane);
      KILN_UNROLL for (int tile = 0; tile < K::kTiles; ++tile) {
        Eight w[2];
        KILN_LANES(2) w[lane] = weights_[held][2 * tile + lane].eight(which, !K::kScalesSums);
        KILN_UNROLL for (int i = 0; i < 2 * kRowTiles; ++i) {
          const int r = i % kRowTiles;
          const int at = i / kRowTiles * 2;
          mma<T>(sums[tile][r][at / 2 % kChains],
                 {w[0].bits.v[at], w[1].bits.v[at], w[0].bits.v[at + 1], w[1].bits.v[at + 1]},
                 rows[r].bits.v[at], rows[r].bits.v[at + 1]);
        }
      }
    }
  }

  /// With `kScalesSums`, one or two rows are spread over the eight that `mma` has, so that the run
  /// of each thread gives sums of its own. It then scales those, in place of every weight.
  KILN_INLINE void add_step(Sums& sums, int held, int round) const {
    const Eight* step =
        staged() + step_of(round % K::kStagedRounds, held) * 4 * kEights + threadIdx.x % 4;
    const auto x = [=](int which, int row_tile) {
      return step[(8 * row_tile + line()) % K::kRows * kPitch + 4 * which];
    };
    if constexpr (K::kScalesSums) {
      const bool is_own = line() / 2 == threadIdx.x % 4;
      Sums own = {};
      multiply(own, held, [=](int which, int) { return is_own ? x(which, 0) : Eight{}; });
      KILN_UNROLL for (int i = 0; i < 4 * K::kTiles; ++i) {
        if (i % 2 < K::kRows)
          sums[i / 4][0][0][i % 4] +=
              own[i / 4][0][0][i % 4] * widen(weights_[held][i / 2].scales[0].bits.v[0]);
      }
    } else {
      multiply(sums, held, x);
    }
  }

  // A strip's results are counted in vectors, row by row.
  static constexpr int kVectors = K::kColumns / kWidth;
  KILN_INLINE Index row_of(int result) const { return top_ + result / kVectors; }
  KILN_INLINE Index vector_of(int result) const { return strip_ * kVectors + result % kVectors; }

  KILN_INLINE typename K::Side fetch(int result) const {
    return k_.fetch(batch_, least(row_of(result), k_.rows() - 1),
                    least(vector_of(result), k_.columns() / kWidth - 1));
  }

  KILN_INLINE void finish(const Sums& sums, const typename K::Side& first_side, bool is_first) {
    if (!is_first) __syncthreads();
    KILN_UNROLL for (int i = 0; i < K::kTiles * kRowTiles * 4; ++i) {
      const auto& chains = sums[i / 4 / kRowTiles][i / 4 % kRowTiles];
      const int row = i / 4 % kRowTiles * 8 + threadIdx.x % 4 * 2 + i % 2;
      const int column = column_in_strip(i / 4 / kRowTiles * 2 + i / 2 % 2);
      f32 share = chains[0][i % 4] + (kChains > 1 ? chains[kChains - 1][i % 4] : 0.f);
      if (K::kScalesSums && i % 2 < K::kRows)
        share = reduce_one_among<Reduction::sum, K::kThreads, 4>(share);
      if (row < K::kRows) shares()[(member() * K::kRows + row) * kSharePitch + column] = share;
    }
    __syncthreads();
    const auto sum = [](int result) {
      Vec<f32, kWidth> total = {};
      KILN_UNROLL for (int from = 0; from < K::kTeam; ++from) {
        const auto share =
            kiln::load<kWidth>(shares(), (from * K::kRows + result / kVectors) * kSharePitch +
                                             result % kVectors * kWidth);
        KILN_LANES(kWidth) total[lane] += share[lane];
      }
      return total;
    };
    const auto store = [&](int result, const Vec<f32, kWidth>& total, bool is_fetched) {
      if (row_of(result) < k_.rows() && vector_of(result) < k_.columns() / kWidth)
        k_.finish(batch_, row_of(result), vector_of(result), total,
                  is_fetched ? first_side : fetch(result));
    };
    exchange_.complete(sum, store, K::kRows * kVectors);
  }

  const K& k_;
  Exchange exchange_;
  Index batch_ = 0, strip_, top_, first_step_;
  Sources sources_;  ///< Of the strip that is being loaded.
  Run weights_[K::kHeld][2 * K::kTiles];
};

template <class K>
KILN_INLINE void thin_matmul(const K& k) {
  ThinMatmul<K, WholeDepth<K>>(k).run();
}

}  // namespace kiln
