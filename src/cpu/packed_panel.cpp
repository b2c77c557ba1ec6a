#include "cpu/packed_panel.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstring>

#include "base/vectorized.h"

namespace tk::cpu {
namespace {

constexpr int kLanes = PackedPanel::kLanes;
constexpr int64_t kStepBytes = PackedPanel::kStepBytes;

using Floats [[gnu::vector_size(32)]] = float;
using Words [[gnu::vector_size(32)]] = uint32_t;
using SignedWords [[gnu::vector_size(32)]] = int32_t;

/// A step has `Scales` scales, each for as many neighbouring lanes.
template <int Bits, int Scales, bool InBytes = false>
struct Format {
  static constexpr int kBits = Bits;
  static constexpr int kScales = Scales;
  static constexpr int kFields = 32 / Bits;
  static constexpr int kCodes = kFields * kLanes;
  static constexpr bool kInBytes = InBytes;
  /// Of a row, for each step. The last is the negated sum of each lane, for the zero points.
  static constexpr int kVectors = InBytes ? 4 : kFields + 1;
  static constexpr uint32_t kMask = (1U << Bits) - 1;
};

template <class Function>
[[gnu::always_inline]] inline void with_format(const PackedMatrix& matrix, Function function) {
  if (bit_width(matrix.codes.dtype()) == 8) return function(Format<8, 2>());
  if (matrix.block == 16) return function(Format<4, 4>());
  function(Format<4, 2>());
}

/// Where the parts of one column start.
struct Column {
  const std::byte* codes;
  const float* scales;
  const float* zeros;
};

[[gnu::always_inline]] inline Column column_of(const PackedPanel& panel, int64_t index) {
  return {panel.codes + index * panel.column_bytes,
          panel.scales.values + index * panel.scales.stride,
          panel.zeros.values + index * panel.zeros.stride};
}

template <class F>
[[gnu::always_inline]] inline void load(const float* values, const int32_t* offsets, int64_t step,
                                        Floats& lanes) {
  constexpr int kUnits = F::kCodes / PackedMatrix::kUnit;
  const auto at = [&](int part) {
    return values[offsets[step * kUnits + part * kUnits / F::kScales]];
  };
  if constexpr (F::kScales == 4) {
    lanes = Floats{at(0), at(0), at(1), at(1), at(2), at(2), at(3), at(3)};
  } else {
    const Floats low = at(0) - Floats{};
    const Floats high = at(1) - Floats{};
    lanes = __builtin_shufflevector(low, high, 0, 1, 2, 3, 12, 13, 14, 15);
  }
}

template <class F, bool IsWhole>
[[gnu::always_inline]] inline void load_codes(const PackedPanel& panel, const Column& column,
                                              int64_t step, Words& words) {
  Words read = {};
  std::memcpy(&read, column.codes + step * kStepBytes,
              IsWhole ? kStepBytes : panel.used_bytes % kStepBytes);
  words = F::kInBytes ? read : read ^ panel.sign_bits;
}

/// Gives the bytes for the low fields, those for the high ones, each lane's scale, and its sum.
[[gnu::always_inline]] inline void round_to_bytes(const Floats* fields, Floats* to) {
  constexpr float kRounder = 0x1.8p23;  // A sum with it has the nearest integer in its low bits.
  Floats largest = 0x1p-100F - Floats{};
  Floats poison = {};
#pragma GCC unroll 8
  for (int field = 0; field < 8; ++field) {
    const auto size = reinterpret_cast<Floats>(reinterpret_cast<Words>(fields[field]) & INT32_MAX);
    largest = size > largest ? size : largest;
    poison += size * 0;
  }
  const Floats inverse = 127 / largest;
  Words bytes[2] = {};
  Floats sum = {};
#pragma GCC unroll 8
  for (int field = 0; field < 8; ++field) {
    const Floats rounded = fields[field] * inverse + kRounder;
    bytes[field % 2] |= (reinterpret_cast<Words>(rounded) & 255) << field / 2 * 8;
    sum += rounded - kRounder;
  }
  std::memcpy(to, bytes, sizeof bytes);
  to[2] = largest / 127 + poison;
  to[3] = -sum * to[2];
}

/// In float32 a field is only masked and not shifted, but for the highest, so its factors are made
/// that much smaller.
template <class F>
[[gnu::always_inline]] inline void arrange_row(const float* x, int64_t depth, Floats* to) {
  for (int64_t first = 0; first < depth; first += F::kCodes, to += F::kVectors) {
    const float* values = x + first;
    float padded[F::kCodes];
    if (depth - first < F::kCodes) {
      std::fill(std::copy(values, x + depth, padded), std::end(padded), 0);
      values = padded;
    }
    Floats fields[F::kFields];
#pragma GCC unroll 8
    for (int field = 0; field < F::kFields; ++field) {
      const auto at = [&](int lane) { return values[lane * F::kFields + field]; };
      fields[field] = Floats{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
    }
    if constexpr (F::kInBytes) {
      round_to_bytes(fields, to);
    } else {
      Floats sum = {};
#pragma GCC unroll 8
      for (int field = 0; field < F::kFields; ++field) {
        const int shift = field == F::kFields - 1 ? 0 : field * F::kBits;
        to[field] = fields[field] * (1 / static_cast<float>(1 << shift));
        sum += fields[field];
      }
      to[F::kFields] = -sum;
    }
  }
}

template <int Bits, int Scales>
[[gnu::always_inline]] inline void add_products(Format<Bits, Scales, false> format,
                                                const Words& words, const Floats* x, Floats& sum) {
#pragma GCC unroll 8
  for (int field = 0; field < format.kFields; ++field) {
    const int shift = field * Bits;
    const Words codes =
        field == format.kFields - 1 ? words >> shift : words & (format.kMask << shift);
    sum += __builtin_convertvector(reinterpret_cast<SignedWords>(codes), Floats) * x[field];
  }
}

#ifdef __x86_64__
/// Four products of 4 by 8 bits fit in the 16 that they are summed in.
template <int Scales>
[[gnu::target("avx2,fma")]] inline void add_products(Format<4, Scales, true>, const Words& words,
                                                     const Floats* x, Floats& sum) {
  const auto low = reinterpret_cast<__m256i>(words & 0x0f0f0f0f);
  const auto high = reinterpret_cast<__m256i>(words >> 4 & 0x0f0f0f0f);
  const __m256i fours = _mm256_add_epi16(_mm256_maddubs_epi16(low, _mm256_castps_si256(x[0])),
                                         _mm256_maddubs_epi16(high, _mm256_castps_si256(x[1])));
  sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(_mm256_madd_epi16(fours, _mm256_set1_epi16(1))), x[2],
                        sum);
}
#endif

/// Rows that share the decoding, by enough columns that no addition waits for the one before it.
template <class F, int Rows, int Columns, bool HasOneZero>
struct Tile {
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;

  const PackedPanel& panel;
  host::Matrix<const Floats> rows;
  Column columns[Columns];
  Floats totals[Rows][Columns];

  template <bool IsWhole>
  [[gnu::always_inline]] void add(int64_t step) {
    const host::Matrix<const Floats> x = rows.at(0, step * F::kVectors);
#pragma GCC unroll 4
    for (int j = 0; j < Columns; ++j) {
      Words words;
      Floats scales;
      Floats zeros = *panel.zeros.values - Floats{};
      load_codes<F, IsWhole>(panel, columns[j], step, words);
      load<F>(columns[j].scales, panel.scales.offsets, step, scales);
      if constexpr (!HasOneZero) load<F>(columns[j].zeros, panel.zeros.offsets, step, zeros);
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) {
        Floats sum = zeros * x.row(i)[F::kVectors - 1];
        add_products(F(), words, x.row(i), sum);
        totals[i][j] += sum * scales;
      }
    }
  }
};

#ifdef __x86_64__
#define KILN_VNNI gnu::target("avx2,fma,avx512f,avx512vl,avx512dq,avx512bw,avx512vnni")

/// The same in bytes with AVX-512, whose vectors hold a step of two columns.
template <class F>
struct WideTile {
  static constexpr int kRows = 4;
  static constexpr int kColumns = 4;

  const PackedPanel& panel;
  host::Matrix<const Floats> rows;
  Column columns[kColumns];
  __m512 totals[kRows][kColumns / 2];

  /// As `load`, for two columns.
  [[KILN_VNNI]] static __m512 spread(const float* first, const float* second,
                                     const int32_t* offsets, int64_t step) {
    constexpr int kUnits = F::kCodes / PackedMatrix::kUnit;
    constexpr int kEach = kLanes / F::kScales;
    __m512 lanes = {};
#pragma GCC unroll 4
    for (int part = 0; part < F::kScales; ++part) {
      const int32_t at = offsets[step * kUnits + part * kUnits / F::kScales];
      const int mask = ((1 << kEach) - 1) << part * kEach;
      lanes = _mm512_mask_mov_ps(lanes, mask, _mm512_set1_ps(first[at]));
      lanes = _mm512_mask_mov_ps(lanes, mask << kLanes, _mm512_set1_ps(second[at]));
    }
    return lanes;
  }

  template <bool IsWhole>
  [[KILN_VNNI]] void add(int64_t step) {
#pragma GCC unroll 2
    for (int j = 0; j < kColumns / 2; ++j) {
      const Column& a = columns[2 * j];
      const Column& b = columns[2 * j + 1];
      Words first;
      Words second;
      load_codes<F, IsWhole>(panel, a, step, first);
      load_codes<F, IsWhole>(panel, b, step, second);
      const auto codes = __builtin_shufflevector(first, second, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,
                                                 11, 12, 13, 14, 15);
      const auto low = reinterpret_cast<__m512i>(codes & 0x0f0f0f0f);
      const auto high = reinterpret_cast<__m512i>(codes >> 4 & 0x0f0f0f0f);
      const __m512 scales = spread(a.scales, b.scales, panel.scales.offsets, step);
      const __m512 zeros = panel.has_one_zero ? _mm512_set1_ps(*panel.zeros.values)
                                              : spread(a.zeros, b.zeros, panel.zeros.offsets, step);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
        __m512 x[F::kVectors];
#pragma GCC unroll 4
        for (int k = 0; k < F::kVectors; ++k)
          x[k] = _mm512_maskz_broadcast_f32x8(0xffff, rows.row(i)[step * F::kVectors + k]);
        __m512i products = _mm512_dpbusd_epi32(__m512i{}, low, reinterpret_cast<__m512i>(x[0]));
        products = _mm512_dpbusd_epi32(products, high, reinterpret_cast<__m512i>(x[1]));
        const __m512 sum =
            _mm512_fmadd_ps(_mm512_maskz_cvtepi32_ps(0xffff, products), x[2], zeros * x[3]);
        totals[i][j] += sum * scales;
      }
    }
  }
};
#endif

template <class AnyTile>
[[gnu::always_inline]] inline void multiply_tiles(const PackedPanel& panel,
                                                  host::Matrix<const Floats> rows,
                                                  host::Matrix<float> result) {
  constexpr int kRows = AnyTile::kRows;
  constexpr int kColumns = AnyTile::kColumns;
  constexpr int64_t kLine = 64;
  constexpr int64_t kLead = 3072;
  const int64_t whole_steps = panel.used_bytes / kStepBytes;
  for (int64_t first = 0; first < panel.columns; first += kColumns) {
    const auto index = [&](int j) { return std::min(first + j, panel.columns - 1); };
    AnyTile tile = {panel, rows, {}, {}};
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) tile.columns[j] = column_of(panel, index(j));
    // The processor cannot foresee short columns that are read by turns.
    const std::byte* ahead = panel.codes + (first + kColumns) * panel.column_bytes + kLead;
    for (int64_t step = 0; step < whole_steps; ++step, ahead += kColumns * kStepBytes) {
      __builtin_prefetch(ahead);
      if constexpr (kColumns * kStepBytes > kLine) __builtin_prefetch(ahead + kLine);
      tile.template add<true>(step);
    }
    if (panel.used_bytes % kStepBytes != 0) tile.template add<false>(whole_steps);
    Floats totals[kRows * kColumns];
    std::memcpy(totals, tile.totals, sizeof totals);
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kColumns; ++i) {
      const Floats& t = totals[i];
      const auto half =
          __builtin_shufflevector(t, t, 0, 1, 2, 3) + __builtin_shufflevector(t, t, 4, 5, 6, 7);
      const auto quarter = half + __builtin_shufflevector(half, half, 2, 3, 2, 3);
      result.row(i / kColumns)[index(i % kColumns)] = quarter[0] + quarter[1];
    }
  }
}

template <class F, class FourRows = Tile<F, 4, 1, false>>
[[gnu::always_inline]] inline void multiply_rows(const PackedPanel& panel, int64_t count,
                                                 host::Matrix<const float> arranged,
                                                 host::Matrix<float> result) {
  const host::Matrix<const Floats> rows = {reinterpret_cast<const Floats*>(arranged.data),
                                           arranged.stride / kLanes};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) multiply_tiles<FourRows>(panel, rows.at(i, 0), result.at(i, 0));
  for (; i < count; ++i) {
    if (panel.has_one_zero) {
      multiply_tiles<Tile<F, 1, 4, true>>(panel, rows.at(i, 0), result.at(i, 0));
    } else {
      multiply_tiles<Tile<F, 1, 4, false>>(panel, rows.at(i, 0), result.at(i, 0));
    }
  }
}

template <class F>
[[gnu::always_inline]] inline void decode(const PackedPanel& panel, int64_t first, Floats* to) {
  const int64_t begin = first / F::kCodes;
  const int64_t end = std::min(begin + PackedPanel::kDepth / F::kCodes,
                               (panel.used_bytes + kStepBytes - 1) / kStepBytes);
  for (int64_t index = 0; index < panel.columns; ++index) {
    const Column column = column_of(panel, index);
    Floats* weights = to + index * (PackedPanel::kDepth / kLanes);
    __builtin_prefetch(column.codes + (end + 1) * kStepBytes);
    for (int64_t step = begin; step < end; ++step) {
      Words words;
      Floats zeros;
      Floats scales;
      if (step < panel.used_bytes / kStepBytes) {
        load_codes<F, true>(panel, column, step, words);
      } else {
        load_codes<F, false>(panel, column, step, words);
      }
      load<F>(column.zeros, panel.zeros.offsets, step, zeros);
      load<F>(column.scales, panel.scales.offsets, step, scales);
#pragma GCC unroll 8
      for (int field = 0; field < F::kFields; ++field) {
        const auto codes = reinterpret_cast<SignedWords>((words >> field * F::kBits) & F::kMask);
        *weights++ = (__builtin_convertvector(codes, Floats) - zeros) * scales;
      }
    }
  }
}

KILN_VECTORIZED void arrange_floats(const PackedMatrix& matrix, const float* x, float* to) {
  with_format(matrix, [&]<class F>(F) __attribute__((always_inline)) {
    arrange_row<F>(x, matrix.depth, reinterpret_cast<Floats*>(to));
  });
}

KILN_VECTORIZED void multiply_floats(const PackedMatrix& matrix, PackedPanel panel, int64_t count,
                                     host::Matrix<const float> rows, host::Matrix<float> result) {
  with_format(matrix, [&]<class F>(F) __attribute__((always_inline)) {
    multiply_rows<F>(panel, count, rows, result);
  });
}

KILN_VECTORIZED void decode_panel(const PackedMatrix& matrix, PackedPanel panel, int64_t first,
                                  float* to) {
  with_format(matrix, [&]<class F>(F) __attribute__((always_inline)) {
    decode<F>(panel, first, reinterpret_cast<Floats*>(to));
  });
}

#ifdef __x86_64__
[[gnu::target("avx2,fma")]] void arrange_bytes(const PackedMatrix& matrix, const float* x,
                                               float* to) {
  arrange_row<Format<4, 2, true>>(x, matrix.depth, reinterpret_cast<Floats*>(to));
}

[[gnu::flatten, gnu::target("avx2,fma")]] void multiply_bytes(const PackedMatrix& matrix,
                                                              PackedPanel panel, int64_t count,
                                                              host::Matrix<const float> rows,
                                                              host::Matrix<float> result) {
  if (matrix.block == 16) return multiply_rows<Format<4, 4, true>>(panel, count, rows, result);
  multiply_rows<Format<4, 2, true>>(panel, count, rows, result);
}

[[gnu::flatten, KILN_VNNI]] void multiply_bytes_wide(const PackedMatrix& matrix, PackedPanel panel,
                                                     int64_t count, host::Matrix<const float> rows,
                                                     host::Matrix<float> result) {
  using Fine = Format<4, 4, true>;
  using Coarse = Format<4, 2, true>;
  if (matrix.block == 16) return multiply_rows<Fine, WideTile<Fine>>(panel, count, rows, result);
  multiply_rows<Coarse, WideTile<Coarse>>(panel, count, rows, result);
}
#endif

}  // namespace

void decode(const PackedMatrix& matrix, PackedPanel panel, int64_t first, float* to) {
  decode_panel(matrix, panel, first, to);
}

RowProduct float_product(const PackedMatrix& matrix) {
  const int64_t fields = 32 / bit_width(matrix.codes.dtype());
  return {(fields + 1) * kLanes, arrange_floats, multiply_floats};
}

std::optional<RowProduct> byte_product([[maybe_unused]] const PackedMatrix& matrix) {
#ifdef __x86_64__
  if (matrix.codes.dtype() == DType::u4 && __builtin_cpu_supports("avx2") &&
      __builtin_cpu_supports("fma")) {
    return RowProduct{int64_t{Format<4, 2, true>::kVectors} * kLanes, arrange_bytes,
                      __builtin_cpu_supports("avx512vnni") ? multiply_bytes_wide : multiply_bytes};
  }
#endif
  return std::nullopt;
}

}  // namespace tk::cpu
