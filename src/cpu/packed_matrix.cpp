#include "cpu/packed_matrix.h"

#include <algorithm>

#include "plan/block_quantized.h"

namespace tk::cpu {
namespace {

constexpr int64_t kUnit = PackedMatrix::kUnit;
constexpr int64_t kUnitsInVector = 4;

/// Nothing unless neighbouring columns have their elements close together.
std::optional<PackedMatrix::Table> locate(const BlockQuantized::Table& parts,
                                          const BlockQuantized& weights) {
  const Dim depth = Dim::index("k", weights.depth);
  const Dim column = Dim::index("n", weights.columns);
  const Dim along_column = parts.position(depth, 0);
  const std::optional<Affine> across =
      as_affine(parts.position(depth, column) - along_column, {column});
  if (!across || parts.constant().constant()->size() > INT32_MAX) return std::nullopt;

  PackedMatrix::Table table = {parts.constant(), across->strides[0].value()};
  for (int64_t first = 0; first < weights.depth; first += weights.block) {
    const int64_t offset = substitute(along_column, [&](const Atom&) { return first; }).value();
    table.offsets.insert(table.offsets.end(), weights.block / kUnit, static_cast<int32_t>(offset));
    table.span = std::max(table.span, offset + 1);
  }
  table.offsets.insert(table.offsets.end(), kUnitsInVector, table.offsets.back());
  if (table.stride < 0 || std::max(table.stride, table.span) > weights.depth) return std::nullopt;
  return table;
}

}  // namespace

Values PackedMatrix::constants() const {
  Values found = {codes, scales.constant};
  if (zeros) found.push_back(zeros->constant);
  return found;
}

std::optional<PackedMatrix> as_packed_matrix(Value weights) {
  const std::optional<BlockQuantized> parts = as_block_quantized(weights);
  if (!parts) return std::nullopt;
  const Dims at = {Dim::index("k", parts->depth), Dim::index("n", parts->columns)};
  const std::optional<Affine> codes = as_affine(parts->codes.position(at[0], at[1]), at);
  const int64_t in_byte = 8 / bit_width(parts->codes.constant().dtype());
  if (!codes || codes->strides[0] != 1 || codes->strides[1] % in_byte != 0 ||
      codes->offset % in_byte != 0) {
    return std::nullopt;
  }
  const auto scales = locate(parts->scales, *parts);
  const auto zeros = parts->zeros ? locate(*parts->zeros, *parts) : std::nullopt;
  if (!scales || zeros.has_value() != parts->zeros.has_value()) return std::nullopt;
  return PackedMatrix{.depth = parts->depth,
                      .columns = parts->columns,
                      .block = parts->block,
                      .codes = parts->codes.constant(),
                      .first_byte = codes->offset.value() / in_byte,
                      .column_bytes = codes->strides[1].value() / in_byte,
                      .scales = *scales,
                      .zeros = zeros};
}

}  // namespace tk::cpu
