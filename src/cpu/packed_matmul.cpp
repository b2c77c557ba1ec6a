// Float32 rows times weights that stay packed, a panel of columns at a time.

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectorized.h"
#include "cpu/kernels.h"
#include "cpu/packed_panel.h"
#include "cpu/vector_math.h"
#include "eval/gemm.h"

namespace tk::cpu {
namespace {

constexpr int kLanes = PackedPanel::kLanes;
/// The columns of a task.
constexpr int64_t kPanel = 32;
/// Up to so many rows decode the weights in registers. More share a decoded panel.
constexpr int64_t kFewRows = 12;
constexpr int64_t kRowBlock = 64;

/// The step's inputs are the rows, and then `PackedMatrix::constants`.
class Product {
 public:
  Product(const PackedMatrix& matrix, int64_t rows, const std::optional<RowProduct>& in_bytes)
      : matrix_(matrix),
        rows_(rows),
        by_row_(in_bytes.value_or(float_product(matrix))),
        few_rows_(in_bytes ? kRowBlock : kFewRows),
        fields_(32 / bit_width(matrix.codes.dtype())),
        steps_(host::blocks_of(fields_ * kLanes, matrix.depth)),
        panels_(host::blocks_of(kPanel, matrix.columns)) {}

  int64_t tasks() const { return host::blocks_of(kRowBlock, rows_) * panels_; }
  size_t scratch_size() const { return scratch(nullptr).size * sizeof(float); }

  void operator()(const host::Call& call, int64_t begin, int64_t end) const {
    const Scratch memory = scratch(floats(call.scratch));
    enum class Rows : uint8_t { none, arranged, transposed } held = Rows::none;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / panels_ * kRowBlock;
      const int64_t column = task % panels_ * kPanel;
      const int64_t height = std::min(kRowBlock, rows_ - row);
      const host::Matrix<const float> x = {floats(call.inputs[0]) + row * matrix_.depth,
                                           matrix_.depth};
      const auto y = host::Matrix<float>{floats(call.result), matrix_.columns}.at(row, column);
      const PackedPanel panel = panel_at(column, call, memory);
      if (column == 0) held = Rows::none;
      if (height <= few_rows_ && held != Rows::transposed) {
        for (int64_t i = 0; held == Rows::none && i < height; ++i) {
          by_row_.arrange(matrix_, x.row(i), memory.rows + i * row_size());
        }
        held = Rows::arranged;
        by_row_.multiply(matrix_, panel, height, {memory.rows, row_size()}, y);
        // It subtracts the zero points' share from the sum, which makes NaN of an infinity.
        if (!starts_with_nan(y, height)) continue;
      }
      if (std::exchange(held, Rows::transposed) != Rows::transposed)
        transpose_rows(x, height, memory.rows);
      multiply_rows(panel, height, memory, y);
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

  /// An input that is not finite reaches every column, so the first tells.
  static bool starts_with_nan(host::Matrix<float> y, int64_t height) {
    for (int64_t i = 0; i < height; ++i) {
      if (std::isnan(*y.row(i))) return true;
    }
    return false;
  }

  static int64_t whole_vectors(int64_t count) { return host::blocks_of(16, count) * 16; }
  static int64_t size_of(const PackedMatrix::Table& table, int64_t columns) {
    return (columns - 1) * table.stride + table.span;
  }
  int64_t padded_depth() const { return steps_ * fields_ * kLanes; }
  int64_t row_size() const { return steps_ * by_row_.floats_in_step; }

  Scratch scratch(float* start) const {
    int64_t size = 0;
    const auto take = [&](int64_t count) {
      const int64_t offset = std::exchange(size, size + whole_vectors(count));
      return start != nullptr ? start + offset : nullptr;
    };
    return {take(whole_vectors(std::min(rows_, kRowBlock)) * std::max(row_size(), padded_depth())),
            take(size_of(matrix_.scales, kPanel)),
            take(matrix_.zeros ? size_of(*matrix_.zeros, kPanel) : 1),
            take(kPanel * PackedPanel::kDepth),
            take(kPanel * kRowBlock),
            size};
  }

  /// Also asks the memory for those of the next panel.
  static PackedPanel::Parameters widen(const PackedMatrix::Table& table, const std::byte* data,
                                       int64_t column, int64_t columns, float* to) {
    const DType dtype = table.constant.dtype();
    load_run(dtype, data, {column * table.stride, size_of(table, columns)}, to);
    const int64_t bits = table.stride * bit_width(dtype);
    for (int64_t byte = (column + kPanel) * bits / 8; byte < (column + 2 * kPanel) * bits / 8;
         byte += 64) {
      __builtin_prefetch(data + byte);
    }
    return {to, table.stride, table.offsets.data()};
  }

  PackedPanel panel_at(int64_t column, const host::Call& call, const Scratch& memory) const {
    const int64_t columns = std::min(kPanel, matrix_.columns - column);
    const PackedPanel::Parameters scales =
        widen(matrix_.scales, call.inputs[2], column, columns, memory.scales);
    const int64_t zero_count = matrix_.zeros ? size_of(*matrix_.zeros, columns) : 1;
    PackedPanel::Parameters zeros = {memory.zeros, 0, no_offsets_.data()};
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
  void multiply_rows(const PackedPanel& panel, int64_t height, const Scratch& memory,
                     host::Matrix<float> y) const {
    const int64_t width = whole_vectors(height);
    for (int64_t first = 0; first < padded_depth(); first += PackedPanel::kDepth) {
      decode(matrix_, panel, first, memory.weights);
      host::gemm(host::Gemm<float>{.m = panel.columns,
                                   .n = width,
                                   .k = std::min(PackedPanel::kDepth, padded_depth() - first),
                                   .a = {memory.weights, PackedPanel::kDepth},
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
  RowProduct by_row_;
  int64_t few_rows_;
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
  const bool may_round = problem.node().attributes.find("in_bytes") != nullptr;
  const std::optional<RowProduct> in_bytes = may_round ? byte_product(matrix) : std::nullopt;
  const Product product(matrix, rows, in_bytes);
  return {in_bytes           ? "bytes"
          : rows <= kFewRows ? "decode in registers"
                             : "decode panels",
          {{.tasks = product.tasks(),
            .task_cost = std::min(rows, kRowBlock) * kPanel * matrix.depth / kLanes,
            .scratch_size = product.scratch_size(),
            .run = product}}};
}

}  // namespace tk::cpu
