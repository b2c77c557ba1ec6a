#pragma once

// Where an element comes from and where it goes, as expressions of a kernel's loop variables.

#include "ir/graph.h"

namespace tk {

/// A position in a tensor, with one expression for each axis.
using Index = Dims;

/// An element that exists only where all of `conditions` are 1.
struct Element {
  Index index;
  Dims conditions;
};

/// The axes of a dense buffer from the outermost to the innermost.
using AxisOrder = Ints;
AxisOrder row_major(int rank);
/// Axis 1 innermost.
AxisOrder channels_last(int rank);

Dim flatten(const Index& index, const Shape& shape);
Index unflatten(const Dim& position, const Shape& shape);
Dim flatten(const Index& index, const Shape& shape, const AxisOrder& order);
Index unflatten(const Dim& position, const Shape& shape, const AxisOrder& order);

/// A fresh variable for each axis.
Index variables(const Shape& shape);

/// offset + the sum of strides[i] * variables[i]
struct Affine {
  Dim offset;
  Dims strides;  ///< 0 for a variable whose extent is 1.
};
std::optional<Affine> as_affine(const Dim& position, const Dims& variables);

/// Reshapes, transposes, expansions and slices: each element is one element of the input.
constexpr bool is_view(Op op) { return op >= Op::reshape && op <= Op::slice; }
/// The views that show each element exactly once.
constexpr bool is_rearrangement(Op op) { return op == Op::reshape || op == Op::transpose; }

/// Follows indices through nodes, with the sizes that `bindings` fix as constants.
class Indexer {
 public:
  explicit Indexer(Bindings bindings = {}) : bindings_(std::move(bindings)) {}

  Dim size(const Dim& dim) const { return bindings_.substitute(dim); }
  Dims sizes(const Dims& dims) const;
  Shape shape(Value value) const { return sizes(value.shape()); }
  Dim count(Value value) const { return product(shape(value)); }

  /// The element of `value` that `index` reads when it is broadcast to the shape `to`, whose
  /// leading axes `index` covers.
  Index broadcast(Value value, const Shape& to, const Index& index) const;
  /// The element of input `position` that a view or an elementwise node reads for `index`.
  Index source(const Node& node, size_t position, const Index& index) const;
  /// Where a rearrangement or a slice puts the element at `index` of its input. For a slice that
  /// may be outside, and those that it steps over count as their neighbour.
  Index destination(const Node& node, const Index& index) const;
  /// What holds if a slice whose steps are positive shows the element at `index` of its input.
  Dims bounds(const Node& slice, const Index& index) const;

  /// The order in which a view's result lies in memory when its input lies in `order`, or as near
  /// to that as an order can say; and the converse for a rearrangement.
  AxisOrder order_after(const Node& view, const AxisOrder& order) const;
  AxisOrder order_before(const Node& rearrangement, const AxisOrder& order) const;

 private:
  Bindings bindings_;
};

}  // namespace tk
