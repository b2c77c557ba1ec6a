// Float32 rows times weights that stay packed. Nothing is rounded that float32 would not round.
//
// A step takes 32 bytes of a column as eight lanes of 32 bits, and then one field of every lane at
// a time. That visits the depth out of order, so the rows are copied into the same order first.

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/packed_matrix.h"
#include "cpu/vector_math.h"
#include "cpu/vectorized.h"
#include "eval/gemm.h"

namespace tk::cpu {
namespace {

constexpr int kLanes = 8;
constexpr int64_t kStepBytes = 32;
/// The columns of a task.
constexpr int64_t kPanel = 32;
/// Up to so many rows each decode the weights in registers. More share a decoded panel.
constexpr int64_t kFewRows = 9;
constexpr int64_t kRowBlock = 64;
constexpr int64_t kPanelDepth = 128;

using Floats [[gnu::vector_size(32)]] = float;
using Words [[gnu::vector_size(32)]] = uint32_t;
using SignedWords [[gnu::vector_size(32)]] = int32_t;

/// A step has `Scales` scales, each for as many neighbouring lanes.
template <int Bits, int Scales>
struct Format {
  static constexpr int kBits = Bits;
  static constexpr int kScales = Scales;
  static constexpr int kFields = 32 / Bits;
  static constexpr int kCodes = kFields * kLanes;
  static constexpr uint32_t kMask = (1U << Bits) - 1;
};

template <class Function>
[[gnu::always_inline]] inline void with_format(const PackedMatrix& matrix, Function function) {
  if (bit_width(matrix.codes.dtype()) == 8) return function(Format<8, 2>());
  if (matrix.block == 16) return function(Format<4, 4>());
  function(Format<4, 2>());
}

/// Scales or zero points in float32, from a panel's first column on.
struct Parameters {
  const float* values;
  int64_t stride;
  const int32_t* offsets;

  template <class F>
  [[gnu::always_inline]] void load(int64_t column, int64_t step, Floats& lanes) const {
    constexpr int kUnits = F::kCodes / PackedMatrix::kUnit;
    const auto at = [&](int part) {
      return values[column * stride + offsets[step * kUnits + part * kUnits / F::kScales]];
    };
    if constexpr (F::kScales == 4) {
      lanes = Floats{at(0), at(0), at(1), at(1), at(2), at(2), at(3), at(3)};
    } else {
      const Floats low = at(0) - Floats{};
      const Floats high = at(1) - Floats{};
      lanes = __builtin_shufflevector(low, high, 0, 1, 2, 3, 12, 13, 14, 15);
    }
  }
};

/// Up to `kPanel` columns of the weights.
struct Panel {
  const std::byte* codes;
  int64_t columns;
  int64_t column_bytes;
  int64_t used_bytes;  ///< Of each column.
  /// Flipping the sign bits makes signed codes unsigned, and their zero points are raised to match.
  uint32_t sign_bits;
  Parameters scales;
  Parameters zeros;
  bool has_one_zero;

  int64_t steps() const { return host::blocks_of(kStepBytes, used_bytes); }

  template <bool IsWhole>
  [[gnu::always_inline]] void load(int64_t column, int64_t step, Words& words) const {
    Words read = {};
    std::memcpy(&read, codes + column * column_bytes + step * kStepBytes,
                IsWhole ? kStepBytes : std::min(kStepBytes, used_bytes - step * kStepBytes));
    words = read ^ sign_bits;
  }
};

/// Where a step's vectors have the weight at `depth`.
int64_t place_of(int64_t depth, int64_t fields) {
  const int64_t within = depth & (fields * kLanes - 1);
  return depth - within + (within & (fields - 1)) * kLanes +
         (fields == 8 ? within / 8 : within / 4);
}

/// Gives for each step a vector for each field, and then their sum for the zero points. A field is
/// only masked and not shifted, but for the highest, so its factors are that much smaller.
template <class F>
[[gnu::always_inline]] inline void arrange_row(const float* x, int64_t depth, Floats* to) {
  for (int64_t first = 0; first < depth; first += F::kCodes, to += F::kFields + 1) {
    float values[F::kCodes] = {};
    std::copy_n(x + first, std::min<int64_t>(F::kCodes, depth - first), values);
    Floats sum = {};
#pragma GCC unroll 8
    for (int field = 0; field < F::kFields; ++field) {
      const auto at = [&](int lane) { return values[lane * F::kFields + field]; };
      const Floats factors = {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
      const int shift = field == F::kFields - 1 ? 0 : field * F::kBits;
      to[field] = factors * (1 / static_cast<float>(1 << shift));
      sum += factors;
    }
    to[F::kFields] = -sum;
  }
}

/// Columns that are summed together, so that no addition waits for the one before it.
constexpr int kTogether = 4;

template <class F, bool HasOneZero, bool IsWhole>
[[gnu::always_inline]] inline void add_step(const Panel& panel, const int64_t* columns,
                                            int64_t step, const Floats* row, Floats* totals) {
  const Floats* x = row + step * (F::kFields + 1);
  Words words[kTogether];
  Floats sums[kTogether];
#pragma GCC unroll 4
  for (int i = 0; i < kTogether; ++i) {
    panel.load<IsWhole>(columns[i], step, words[i]);
    Floats zeros = *panel.zeros.values - Floats{};
    if constexpr (!HasOneZero) panel.zeros.load<F>(columns[i], step, zeros);
    sums[i] = zeros * x[F::kFields];
  }
#pragma GCC unroll 8
  for (int field = 0; field < F::kFields; ++field) {
    const int shift = field * F::kBits;
#pragma GCC unroll 4
    for (int i = 0; i < kTogether; ++i) {
      const Words codes =
          field == F::kFields - 1 ? words[i] >> shift : words[i] & (F::kMask << shift);
      sums[i] += __builtin_convertvector(reinterpret_cast<SignedWords>(codes), Floats) * x[field];
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kTogether; ++i) {
    Floats scales;
    panel.scales.load<F>(columns[i], step, scales);
    totals[i] += sums[i] * scales;
  }
}

template <class F, bool HasOneZero>
[[gnu::always_inline]] inline void multiply_row(const Panel& panel, const Floats* row,
                                                float* result) {
  constexpr int64_t kLine = 64;
  const int64_t whole_steps = panel.used_bytes / kStepBytes;
  for (int64_t first = 0; first < panel.columns; first += kTogether) {
    int64_t columns[kTogether];
    for (int i = 0; i < kTogether; ++i) columns[i] = std::min(first + i, panel.columns - 1);
    // The processor cannot foresee short columns that are read by turns, so this asks for later
    // ones.
    const std::byte* ahead = panel.codes + (first + kTogether) * panel.column_bytes + 1024;
    Floats totals[kTogether] = {};
    for (int64_t step = 0; step < whole_steps; ++step, ahead += 2 * kLine) {
      __builtin_prefetch(ahead);
      __builtin_prefetch(ahead + kLine);
      add_step<F, HasOneZero, true>(panel, columns, step, row, totals);
    }
    if (whole_steps < panel.steps()) {
      add_step<F, HasOneZero, false>(panel, columns, whole_steps, row, totals);
    }
#pragma GCC unroll 4
    for (int i = 0; i < kTogether; ++i) {
      const Floats& t = totals[i];
      const auto half =
          __builtin_shufflevector(t, t, 0, 1, 2, 3) + __builtin_shufflevector(t, t, 4, 5, 6, 7);
      const auto quarter = half + __builtin_shufflevector(half, half, 2, 3, 2, 3);
      result[columns[i]] = quarter[0] + quarter[1];
    }
  }
}

/// Writes `kPanelDepth` weights of each column, or what is left of them, from `first` on.
template <class F>
[[gnu::always_inline]] inline void decode(const Panel& panel, int64_t first, Floats* to) {
  const int64_t begin = first / F::kCodes;
  const int64_t end = std::min(begin + kPanelDepth / F::kCodes, panel.steps());
  for (int64_t column = 0; column < panel.columns; ++column) {
    Floats* weights = to + column * (kPanelDepth / kLanes);
    __builtin_prefetch(panel.codes + column * panel.column_bytes + (end + 1) * kStepBytes);
    for (int64_t step = begin; step < end; ++step) {
      Words words;
      Floats zeros;
      Floats scales;
      if (step < panel.used_bytes / kStepBytes) {
        panel.load<true>(column, step, words);
      } else {
        panel.load<false>(column, step, words);
      }
      panel.zeros.load<F>(column, step, zeros);
      panel.scales.load<F>(column, step, scales);
#pragma GCC unroll 8
      for (int field = 0; field < F::kFields; ++field) {
        const auto codes = reinterpret_cast<SignedWords>((words >> field * F::kBits) & F::kMask);
        *weights++ = (__builtin_convertvector(codes, Floats) - zeros) * scales;
      }
    }
  }
}

KILN_VECTORIZED void arrange_row(const PackedMatrix& matrix, const float* x, float* to) {
  with_format(matrix, [&]<class F>(F) __attribute__((always_inline)) {
    arrange_row<F>(x, matrix.depth, reinterpret_cast<Floats*>(to));
  });
}

KILN_VECTORIZED void multiply_row(const PackedMatrix& matrix, Panel panel, const float* row,
                                  float* result) {
  with_format(matrix, [&]<class F>(F) __attribute__((always_inline)) {
    const auto* vectors = reinterpret_cast<const Floats*>(row);
    if (panel.has_one_zero) return multiply_row<F, true>(panel, vectors, result);
    multiply_row<F, false>(panel, vectors, result);
  });
}

KILN_VECTORIZED void decode(const PackedMatrix& matrix, Panel panel, int64_t first, float* to) {
  with_format(matrix, [&]<class F>(F) __attribute__((always_inline)) {
    decode<F>(panel, first, reinterpret_cast<Floats*>(to));
  });
}

/// The step's inputs are the rows, and then `PackedMatrix::constants`.
class Product {
 public:
  Product(const PackedMatrix& matrix, int64_t rows)
      : matrix_(matrix),
        rows_(rows),
        fields_(32 / bit_width(matrix.codes.dtype())),
        steps_(host::blocks_of(fields_ * kLanes, matrix.depth)),
        panels_(host::blocks_of(kPanel, matrix.columns)) {}

  int64_t tasks() const { return host::blocks_of(kRowBlock, rows_) * panels_; }
  size_t scratch_size() const { return scratch(nullptr).size * sizeof(float); }

  void operator()(const host::Call& call, int64_t begin, int64_t end) const {
    const Scratch memory = scratch(floats(call.scratch));
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / panels_ * kRowBlock;
      const int64_t column = task % panels_ * kPanel;
      const int64_t height = std::min(kRowBlock, rows_ - row);
      const host::Matrix<const float> x = {floats(call.inputs[0]) + row * matrix_.depth,
                                           matrix_.depth};
      const auto y = host::Matrix<float>{floats(call.result), matrix_.columns}.at(row, column);
      const Panel panel = panel_at(column, call, memory);
      const bool has_new_rows = task == begin || column == 0;
      if (height <= kFewRows) {
        for (int64_t i = 0; i < height; ++i) {
          float* arranged = memory.rows + i * row_size();
          if (has_new_rows) arrange_row(matrix_, x.row(i), arranged);
          multiply_row(matrix_, panel, arranged, y.row(i));
        }
      } else {
        if (has_new_rows) transpose_rows(x, height, memory.rows);
        multiply_rows(panel, height, memory, y);
      }
    }
  }

 private:
  struct Scratch {
    float* rows;
    float* scales;
    float* zeros;
    float* weights;
    float* sums;
    int64_t size;
  };

  static int64_t whole_vectors(int64_t count) { return host::blocks_of(16, count) * 16; }
  static int64_t size_of(const PackedMatrix::Table& table, int64_t columns) {
    return (columns - 1) * table.stride + table.span;
  }
  int64_t padded_depth() const { return steps_ * fields_ * kLanes; }
  int64_t row_size() const { return padded_depth() + steps_ * kLanes; }

  Scratch scratch(float* start) const {
    int64_t size = 0;
    const auto take = [&](int64_t count) {
      const int64_t offset = std::exchange(size, size + whole_vectors(count));
      return start != nullptr ? start + offset : nullptr;
    };
    const int64_t height = rows_ <= kFewRows ? rows_ : whole_vectors(std::min(rows_, kRowBlock));
    return {take(height * row_size()),
            take(size_of(matrix_.scales, kPanel)),
            take(matrix_.zeros ? size_of(*matrix_.zeros, kPanel) : 1),
            take(kPanel * kPanelDepth),
            take(kPanel * kRowBlock),
            size};
  }

  /// Also asks the memory for those of the next panel.
  static Parameters widen(const PackedMatrix::Table& table, const std::byte* data, int64_t column,
                          int64_t columns, float* to) {
    const DType dtype = table.constant.dtype();
    load_run(dtype, data, {column * table.stride, size_of(table, columns)}, to);
    const int64_t bits = table.stride * bit_width(dtype);
    for (int64_t byte = (column + kPanel) * bits / 8; byte < (column + 2 * kPanel) * bits / 8;
         byte += 64) {
      __builtin_prefetch(data + byte);
    }
    return {to, table.stride, table.offsets.data()};
  }

  Panel panel_at(int64_t column, const host::Call& call, const Scratch& memory) const {
    const int64_t columns = std::min(kPanel, matrix_.columns - column);
    const Parameters scales = widen(matrix_.scales, call.inputs[2], column, columns, memory.scales);
    const int64_t zero_count = matrix_.zeros ? size_of(*matrix_.zeros, columns) : 1;
    Parameters zeros = {memory.zeros, 0, no_offsets_.data()};
    memory.zeros[0] = 0;
    if (matrix_.zeros) zeros = widen(*matrix_.zeros, call.inputs[3], column, columns, memory.zeros);

    const DType dtype = matrix_.codes.dtype();
    uint32_t sign_bits = 0;
    if (is_signed_integer(dtype)) {
      sign_bits = dtype == DType::i4 ? 0x88888888 : 0x80808080;
      const float raise = dtype == DType::i4 ? 8 : 128;
      fill(memory.zeros, zero_count, [&](int64_t i) { return memory.zeros[i] + raise; });
    }
    return {.codes = call.inputs[1] + matrix_.first_byte + column * matrix_.column_bytes,
            .columns = columns,
            .column_bytes = matrix_.column_bytes,
            .used_bytes = byte_size(dtype, matrix_.depth),
            .sign_bits = sign_bits,
            .scales = scales,
            .zeros = zeros,
            .has_one_zero = zero_count == 1};
  }

  void transpose_rows(host::Matrix<const float> x, int64_t height, float* to) const {
    const int64_t width = whole_vectors(height);
    std::fill_n(to, padded_depth() * width, 0);
    // A cache line of each row at a time, since long rows all fall into one set of the cache.
    for (int64_t first = 0; first < matrix_.depth; first += 16) {
      const int64_t count = std::min<int64_t>(16, matrix_.depth - first);
      int64_t places[16];
      for (int64_t k = 0; k < count; ++k) places[k] = place_of(first + k, fields_) * width;
      for (int64_t i = 0; i < height; ++i) {
        for (int64_t k = 0; k < count; ++k) to[places[k] + i] = x.row(i)[first + k];
      }
    }
  }

  /// As (weights' x')', for which the weights are decoded in the order in which they lie.
  void multiply_rows(const Panel& panel, int64_t height, const Scratch& memory,
                     host::Matrix<float> y) const {
    const int64_t width = whole_vectors(height);
    for (int64_t first = 0; first < padded_depth(); first += kPanelDepth) {
      decode(matrix_, panel, first, memory.weights);
      host::gemm(host::Gemm<float>{.m = panel.columns,
                                   .n = width,
                                   .k = std::min(kPanelDepth, padded_depth() - first),
                                   .a = {memory.weights, kPanelDepth},
                                   .b = {memory.rows + first * width, width},
                                   .c = {memory.sums, width},
                                   .accumulate = first != 0});
    }
    for (int64_t i = 0; i < height; ++i) {
      for (int64_t j = 0; j < panel.columns; ++j) y.row(i)[j] = memory.sums[j * width + i];
    }
  }

  const PackedMatrix& matrix_;
  int64_t rows_;
  int64_t fields_;
  int64_t steps_;
  int64_t panels_;
  std::vector<int32_t> no_offsets_ =
      std::vector<int32_t>(matrix_.zeros ? 0 : matrix_.scales.offsets.size());
};

}  // namespace

Tactic packed_tactic(const Problem& problem) {
  const PackedMatrix& matrix = *problem.step.group.packed;
  const int64_t rows = element_count(problem.result.shape) / matrix.columns;
  const Product product(matrix, rows);
  return {rows <= kFewRows ? "decode in registers" : "decode panels",
          {{.tasks = product.tasks(),
            .task_cost = std::min(rows, kRowBlock) * kPanel * matrix.depth / kLanes,
            .scratch_size = product.scratch_size(),
            .run = product}}};
}

}  // namespace tk::cpu
