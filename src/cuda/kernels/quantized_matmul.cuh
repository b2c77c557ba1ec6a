#pragma once

// The product of few float16 rows and weights of 4 or 8 bits, whose time goes into reading those.
//
// The weights are the left operand of `mma`, 16 columns of the result at a time, and 8 rows are its
// right one. The order of a sum's terms is free, so a thread takes a *run* of 16 bytes of a column
// just as it lies in memory, and the elements of the row that go with it.

#include "gemv.cuh"

namespace kiln {

/// A run of one column, and what decodes it.
template <class K>
struct CodeRun {
  using Code = typename K::Code;
  static constexpr int kBits = bit_width<Code>;
  static constexpr int kLength = 128 / kBits;
  static constexpr int kPairs = 16 / kBits;  ///< In a word.

  Packed<Code, kLength> codes;
  f32 scales[K::kScalesInRun];
  f32 zeros[K::kScalesInRun];

  KILN_INLINE void load(const K& k, Index column, Index run) {
    const bool valid = run < k.runs();
    codes = load_packed<kLength>(k.codes(0), k.code_position(column, run), valid);
    KILN_LANES(K::kScalesInRun) {
      const Index block = run * K::kScalesInRun + lane;
      scales[lane] = k.scale(column, block, valid)[0];
      if constexpr (K::kHasZeros) zeros[lane] = f32(k.zero(column, block, valid)[0]);
    }
  }

  /// The weights i and i + `kPairs` of a word. A code in the last places of 1024 counts in ones,
  /// and one that lies four places higher counts in ones once 1024 has become 64.
  KILN_INLINE u32 pair(int word, int i) const {
    const int block = word * K::kScalesInRun / 4;
    const int shift = i * kBits % 8;
    const f32 unit = shift == 0 ? 1.f : 1.f / 16;
    const u32 offset = K::kSigned ? 1 << (kBits - 1) : 0;
    const u32 mask = 0x00010001u * (((1 << kBits) - 1) << shift);
    const u32 flips = 0x00010001u * (0x6400 | offset << shift);
    const u32 biased = ptx::and_xor(codes.bits.v[word] >> (i * kBits - shift), mask, flips);

    const f32 zero = K::kHasZeros ? zeros[block] : 0.f;
    const f32 bias = 1024 * unit + f32(offset) + (K::kWholeZeros ? zero : 0.f);
    u32 centered = ptx::fma_f16x2(biased, twice(unit), twice(-bias));
    if (!K::kWholeZeros) centered = ptx::fma_f16x2(centered, twice(1), twice(-zero));
    return ptx::mul_f16x2(centered, twice(scales[block]));
  }

  KILN_INLINE static u32 twice(f32 x) { return pack<f16>(x, x); }
};

/// A warp takes `kTiles` x 16 columns and `kRowTiles` x 8 rows. `kTeam` warps share their depth,
/// in steps of four runs. Each loads its first `kHeld` steps before the inputs are ready.
template <class K>
class QuantizedMatmul {
 public:
  KILN_INLINE explicit QuantizedMatmul(const K& k) : k_(k), left_(blockIdx.x) {
    top_ = take_digit(left_, ceil_div(k.rows(), kRows)) * kRows;
    left_ *= kColumns;
  }

  KILN_INLINE void run() {
    load_weights(0);
    const f16* a = nullptr;
    if constexpr (K::kNormalizes) {
      a = normalized_row(k_);
    } else {
      await_inputs();
    }
    const typename K::Side side = fetch(threadIdx.x);
    for (Index step = 0; step * 4 < k_.runs(); step += K::kHeld * K::kTeam) {
      if (step > 0) load_weights(step);
      KILN_UNROLL for (int held = 0; held < K::kHeld; ++held) add_step(a, held, run_at(step, held));
    }
    finish(side);
  }

 private:
  using Run = CodeRun<K>;
  static constexpr int kWarps = K::kThreads / 32;
  static constexpr int kRows = 8 * K::kRowTiles;
  static constexpr int kColumns = kWarps / K::kTeam * K::kTiles * 16;

  KILN_INLINE static int warp() { return threadIdx.x / 32; }
  KILN_INLINE static int line() { return threadIdx.x % 32 / 4; }
  KILN_INLINE static int column_at(int half_tile) {
    return warp() / K::kTeam * K::kTiles * 16 + half_tile * 8 + line();
  }
  KILN_INLINE static Index run_at(Index step, int held) {
    return (step + held * K::kTeam + warp() % K::kTeam) * 4 + threadIdx.x % 4;
  }

  KILN_INLINE void load_weights(Index step) {
    KILN_UNROLL for (int held = 0; held < K::kHeld; ++held) {
      KILN_UNROLL for (int i = 0; i < 2 * K::kTiles; ++i) weights_[held][i].load(
          k_, least(left_ + column_at(i), k_.columns() - 1), run_at(step, held));
    }
  }

  KILN_INLINE void add_step(const f16* normalized, int held, Index run) {
    Packed<f16, 8> x[K::kRowTiles][Run::kLength / 8];
    KILN_UNROLL for (int r = 0; r < K::kRowTiles; ++r) {
      const Index row = top_ + 8 * r + line();
      const f16* a = normalized;
      if constexpr (!K::kNormalizes) a = k_.a(least(row, k_.rows() - 1));
      KILN_LANES(Run::kLength / 8)
        x[r][lane] =
            load_packed<8>(a, run * Run::kLength + 8 * lane, row < k_.rows() && run < k_.runs());
    }
    KILN_UNROLL for (int first = 0; first < 4 * Run::kPairs; first += 2) {
      const int word = first / Run::kPairs;
      const int i = first % Run::kPairs;
      u32 b[K::kRowTiles][2];
      KILN_UNROLL for (int r = 0; r < K::kRowTiles; ++r) {
        const auto two = [&](int at) { return x[r][at / 4].bits.v[at % 4]; };
        const u32 low = two(word * Run::kPairs + i / 2);
        const u32 high = two(word * Run::kPairs + i / 2 + Run::kPairs / 2);
        b[r][0] = __byte_perm(low, high, 0x5410);
        b[r][1] = __byte_perm(low, high, 0x7632);
      }
      KILN_UNROLL for (int tile = 0; tile < K::kTiles; ++tile) {
        u32 a[4];
        KILN_LANES(4) a[lane] = weights_[held][2 * tile + lane % 2].pair(word, i + lane / 2);
        KILN_UNROLL for (int r = 0; r < K::kRowTiles; ++r)
            mma<f16>(sums_[tile][r], a, b[r][0], b[r][1]);
      }
    }
  }

  KILN_INLINE typename K::Side fetch(int result) const {
    return k_.fetch(0, least(top_ + result / kColumns, k_.rows() - 1),
                    least(left_ + result % kColumns, k_.columns() - 1));
  }

  KILN_INLINE void finish(const typename K::Side& first_side) const {
    __shared__ f32
        shares[K::kTeam][kRows][kColumns + 4];  // The padding spreads rows over the banks.
    KILN_UNROLL for (int i = 0; i < K::kTiles * K::kRowTiles * 4; ++i) {
      const int tile = i / 4 / K::kRowTiles;
      const int r = i / 4 % K::kRowTiles;
      shares[warp() % K::kTeam][8 * r + threadIdx.x % 4 * 2 + i % 2]
            [column_at(2 * tile + i / 2 % 2)] = sums_[tile][r][i % 4];
    }
    __syncthreads();
    KILN_UNROLL for (int first = 0; first < kRows * kColumns; first += K::kThreads) {
      const int result = first + threadIdx.x;
      const Index row = top_ + result / kColumns;
      const Index column = left_ + result % kColumns;
      if (result >= kRows * kColumns || row >= k_.rows() || column >= k_.columns()) continue;
      f32 sum = 0;
      KILN_LANES(K::kTeam) sum += shares[lane][result / kColumns][result % kColumns];
      k_.finish(0, row, column, {sum}, first == 0 ? first_side : fetch(result));
    }
  }

  const K& k_;
  Index left_, top_;
  Run weights_[K::kHeld][2 * K::kTiles];
  f32 sums_[K::kTiles][K::kRowTiles][4] = {};
};

template <class K>
KILN_INLINE void quantized_matmul(const K& k) {
  QuantizedMatmul<K>(k).run();
}

}  // namespace kiln
