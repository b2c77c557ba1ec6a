#pragma once

// Hopper's product of many float16 rows and weights of 4 bits.
//
// `wgmma` can take its left operand from registers, so the product is transposed: each of two
// warpgroups decodes 64 columns of the weights, while its last products still run. One thread feeds
// `kTileRows` rows through a ring of `kStages` stages. A cluster of `kSplits` divides the depth.

#include "hopper.cuh"
#include "weight_runs.cuh"

namespace kiln {

template <class K>
class HopperQuantized {
 public:
  KILN_INLINE explicit HopperQuantized(const K& k)
      : k_(k), warp_(shuffle(int(threadIdx.x / 32), 0)), left_(blockIdx.x) {
    rank_ = take_digit(left_, K::kSplits);
    top_ = take_digit(left_, ceil_div(k.rows(), K::kTileRows)) * K::kTileRows;
    left_ *= kColumns;
    KILN_LANES(2) sources_[lane].find(k, least(left_ + own_column(lane), k.columns() - 1));
  }

  KILN_INLINE void run() {
    if (threadIdx.x == kConsumers) {
      prefetch_map(k_.a_map);
      KILN_UNROLL for (int stage = 0; stage < K::kStages; ++stage) {
        full(stage).init(1);
        empty(stage).init(kConsumers / 32);
      }
      publish_barriers();
    }
    __syncthreads();
    if (warp_ >= kConsumers / 32) {
      lower_registers<40>();
      if (threadIdx.x == kConsumers) produce();
    } else {
      raise_registers<232>();
      f32 sums[K::kTileRows / 2] = {};
      multiply(sums);
      finish(sums);
    }
  }

 private:
  using Run = CodeRun<K>;
  static constexpr int kConsumers = 256;
  static constexpr int kColumns = 128;
  static constexpr int kStageSize = K::kTileRows * 128;  ///< Half a step, which is four runs.
  static constexpr int kPitch = kColumns + 4;
  static constexpr int kTradesAt = K::kStages * kStageSize;
  static constexpr int kBarriersAt = kTradesAt + 2 * 16 * kConsumers;
  static_assert(Run::kLength == 32 && Run::kBlocks == 1 && K::kTileRows * kPitch * 4 <= kTradesAt);

  KILN_INLINE static u32 stage_at(int stage) {
    return shared_address(dynamic_shared()) + stage * kStageSize;
  }
  KILN_INLINE static Barrier full(int stage) { return {stage_at(0) + kBarriersAt + 8 * stage}; }
  KILN_INLINE static Barrier empty(int stage) { return full(K::kStages + stage); }

  KILN_INLINE int own_column(int half) const {
    return 16 * warp_ + 8 * half + threadIdx.x % 32 / 4;
  }
  KILN_INLINE Index run_of(int step) const {
    return (rank_ * K::kSteps + step) * 4 + threadIdx.x % 4;
  }

  KILN_INLINE void produce() const {
    wait_for_prior_grid();
#pragma unroll 1
    for (u32 i = 0; i < 2 * K::kSteps; ++i) {
      const int stage = i % K::kStages;
      empty(stage).wait(i / K::kStages % 2 ^ 1);
      full(stage).arrive_expecting(kStageSize);
      copy_tile(stage_at(stage), full(stage), k_.a_map, 64 * (2 * rank_ * K::kSteps + i), top_);
    }
  }

  KILN_INLINE void load(Run (&runs)[2], int step) const {
    KILN_LANES(2)
      runs[lane].load(sources_[lane], run_of(step), step < K::kSteps && run_of(step) < K::kRuns);
  }

  /// A thread has one run of a column, and `wgmma` wants of thread t the byte t of every word. So a
  /// quad trades: each gets a word for each run, with those four bytes.
  KILN_INLINE void trade(const Run& run, int half, u32 (&bytes)[4]) const {
    using Words = decltype(run.codes.bits);
    const u32(&w)[4] = run.codes.bits.v;
    Words by_thread;
    KILN_LANES(4) {
      const u32 pick = lane < 2 ? 0x5140 : 0x7362;
      by_thread.v[lane] = __byte_perm(__byte_perm(w[0], w[1], pick), __byte_perm(w[2], w[3], pick),
                                      lane % 2 ? 0x7632 : 0x5410);
    }
    Words* own = reinterpret_cast<Words*>(dynamic_shared() + kTradesAt) + (2 * warp_ + half) * 32;
    const auto slot = [](int line, int of_run) { return 4 * line + (of_run ^ line / 2); };
    __syncwarp();
    own[slot(threadIdx.x % 32 / 4, threadIdx.x % 4)] = by_thread;
    __syncwarp();
    ldmatrix_x4(bytes, own + slot(threadIdx.x % 8, threadIdx.x % 32 / 8));
  }

  /// The operands for the depth of one run.
  KILN_INLINE static void decode(const BlockDecoder<K> (&decoders)[2], const u32 (&bytes)[2][4],
                                 int run, u32 (*a)[4]) {
    KILN_UNROLL for (int half = 0; half < 2; ++half) {
      const int owner = threadIdx.x % 32 / 4 * 4 + run;
      const BlockDecoder<K> decoder = {
          shuffle(decoders[half].scales, owner),
          K::kHasZeros ? shuffle(decoders[half].zero, owner) : f32(K::kZero)};
      KILN_LANES(4)
        a[lane / 2][lane % 2 * 2 + half] =
            decoder.template pair<0, 4>(__byte_perm(bytes[half][run], 0, 0x1111 * lane));
    }
  }

  KILN_INLINE void multiply(f32 (&sums)[K::kTileRows / 2]) const {
    Run runs[K::kAhead][2];
    KILN_LANES(K::kAhead) load(runs[lane], lane);
    await_inputs();
#pragma unroll 1
    for (int first = 0; first < K::kSteps; first += K::kAhead) {
      KILN_UNROLL for (int held = 0; held < K::kAhead; ++held) {
        const int step = first + held;
        u32 bytes[2][4];
        BlockDecoder<K> decoders[2];
        KILN_UNROLL for (int half = 0; half < 2; ++half) {
          trade(runs[held][half], half, bytes[half]);
          decoders[half] = runs[held][half].decoder(0);
        }
        load(runs[held], step + K::kAhead);
        KILN_UNROLL for (int half_step = 0; half_step < 2; ++half_step) {
          u32 a[4][4];
          KILN_LANES(2) decode(decoders, bytes, 2 * half_step + lane, a + 2 * lane);
          add_stage(sums, a, 2 * step + half_step);
        }
      }
    }
    wgmma_wait<0>();
    pin<K::kTileRows / 2>(sums);
  }

  KILN_INLINE static void add_stage(f32* sums, u32 (&a)[4][4], u32 number) {
    const int stage = number % K::kStages;
    full(stage).wait(number / K::kStages % 2);
    pin<16>(a[0]);
    wgmma_begin();
    KILN_LANES(4) K::wgmma(sums, a[lane], describe_rows<128>(stage_at(stage)) + 2 * lane);
    wgmma_commit();
    wgmma_wait<1>();
    if (number > 0 && threadIdx.x % 32 == 0) empty((number - 1) % K::kStages).arrive();
  }

  /// The sums are transposed in the ring's memory. The blocks of a cluster divide the rows.
  KILN_INLINE void finish(const f32 (&sums)[K::kTileRows / 2]) const {
    constexpr int kRowsAtOnce = kConsumers / (kColumns / 8);
    constexpr int kOwnRows = K::kTileRows / K::kSplits;
    constexpr int kBatch = kOwnRows / kRowsAtOnce < 4 ? kOwnRows / kRowsAtOnce : 4;
    f32* tile = dynamic_shared<f32>();
    __syncthreads();
    KILN_UNROLL for (int i = 0; i < K::kTileRows / 2; ++i)
        tile[(i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2) * kPitch + own_column(i / 2 % 2)] = sums[i];
    K::kSplits > 1 ? sync_cluster() : __syncthreads();

    const int column = threadIdx.x % (kColumns / 8) * 8;
    const Index vector = least(left_ + column, k_.columns() - 8) / 8;
#pragma unroll 1
    for (int done = 0; done < kOwnRows; done += kBatch * kRowsAtOnce) {
      const auto row = [&](int i) {
        return rank_ * kOwnRows + done + i * kRowsAtOnce + int(threadIdx.x) / (kColumns / 8);
      };
      typename K::Side sides[kBatch];
      KILN_LANES(kBatch) sides[lane] = k_.fetch(0, least(top_ + row(lane), k_.rows() - 1), vector);
      KILN_UNROLL for (int i = 0; i < kBatch; ++i) {
        const Vec<f32, 8> total = total_at(tile + row(i) * kPitch + column);
        if (top_ + row(i) < k_.rows() && left_ + column < k_.columns())
          k_.finish(0, top_ + row(i), vector, total, sides[i]);
      }
    }
    if constexpr (K::kSplits > 1) {  // No block exits while another reads its sums.
      arrive_in_cluster();
      wait_for_cluster();
    }
  }

  KILN_INLINE static Vec<f32, 8> total_at(const f32* place) {
    if (K::kSplits == 1) return kiln::load<8>(place, 0);
    Vec<f32, 8> total = {};
    KILN_UNROLL for (int i = 0; i < 2 * K::kSplits; ++i) {
      const Vec<f32, 4> x = load_from_block(i / 2, shared_address(place + i % 2 * 4));
      KILN_LANES(4) total[i % 2 * 4 + lane] += x[lane];
    }
    return total;
  }

  const K& k_;
  int warp_;
  Index left_, top_;
  int rank_;
  typename Run::Source sources_[2];
};

template <class K>
KILN_INLINE void hopper_quantized(const K& k) {
  HopperQuantized<K>(k).run();
}

}  // namespace kiln
