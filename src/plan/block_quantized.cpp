#include "plan/block_quantized.h"

#include <algorithm>

#include "ir/ops.h"

namespace tk {
namespace {

using Table = BlockQuantized::Table;

constexpr const char* kDepth = "depth";
constexpr const char* kColumn = "column";

/// One element of a value.
struct Place {
  Value value;
  Index index;

  Place operand(size_t position) const {
    return {value.input(position), Indexer().source(value.node(), position, index)};
  }

  /// The same element, before the views and the casts to a float type that it has passed.
  Place origin() const {
    const bool is_decoded =
        value.is(Op::cast) && (value.dtype() == DType::f32 || is_half(value.dtype()));
    return is_view(value.op()) || is_decoded ? operand(0).origin() : *this;
  }

  std::optional<Table> table() const {
    const Place source = origin();
    if (!source.value.is(Op::constant)) return std::nullopt;
    return Table(source.value, source.index);
  }
};

bool is_same_within(const Table& table, int64_t block, int64_t depth, int64_t columns) {
  const Dim first = Dim::index("block", ceil_div(depth, block)) * block;
  const Dim column = Dim::index(kColumn, columns);
  return table.position(first + Dim::index("within", block), column) ==
         table.position(first, column);
}

std::optional<BlockQuantized> from_factors(const Place& centered, const Place& scale, int64_t depth,
                                           int64_t columns) {
  const bool has_zeros = centered.value.is(Op::sub);
  const std::optional<Table> codes = (has_zeros ? centered.operand(0) : centered).table();
  const std::optional<Table> zeros = has_zeros ? centered.operand(1).table() : std::nullopt;
  const std::optional<Table> scales = scale.table();
  if (!codes || !scales || has_zeros != zeros.has_value()) return std::nullopt;
  const DType stored = codes->constant().dtype();
  if (!is_integer(stored) || (bit_width(stored) != 4 && bit_width(stored) != 8) ||
      !is_float(scales->constant().dtype()) || (has_zeros && !is_float(centered.value.dtype()))) {
    return std::nullopt;
  }
  for (int64_t block = 256; block >= 16; block /= 2) {
    if (is_same_within(*scales, block, depth, columns) &&
        (!zeros || is_same_within(*zeros, block, depth, columns))) {
      return BlockQuantized{depth, columns, block, *codes, *scales, zeros};
    }
  }
  return std::nullopt;
}

}  // namespace

Index Table::index(const Dim& depth, const Dim& column) const {
  Index index;
  for (const Dim& each : index_) {
    index.push_back(substitute(
        each, [&](const Atom& variable) { return variable.name == kDepth ? depth : column; }));
  }
  return index;
}

Dim Table::position(const Dim& depth, const Dim& column) const {
  return flatten(index(depth, column), constant_.shape());
}

std::optional<BlockQuantized> as_block_quantized(Value weights) {
  const std::optional<Ints> shape = constant_shape(weights.shape());
  if (!shape || weights.rank() < 2) return std::nullopt;
  const int64_t depth = shape->end()[-2];
  const int64_t columns = shape->back();
  if (depth < 2 || columns < 1 || element_count(*shape) != depth * columns) return std::nullopt;

  Index index(weights.rank() - 2, 0);
  index.insert(index.end(), {Dim::index(kDepth, depth), Dim::index(kColumn, columns)});
  const Place product = Place{weights, index}.origin();
  if (!product.value.is(Op::mul)) return std::nullopt;
  for (const size_t codes : {0, 1}) {
    if (auto parts = from_factors(product.operand(codes).origin(), product.operand(1 - codes),
                                  depth, columns))
      return parts;
  }
  return std::nullopt;
}

}  // namespace tk
