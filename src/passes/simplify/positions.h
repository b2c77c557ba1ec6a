#pragma once

#include <optional>
#include <unordered_map>

#include "ir/graph.h"

namespace tk {

/// Finds closed forms for the integer and bool tensors of one graph that depend only on positions
/// and sizes: the ranges, index grids and triangles that masks and position ids are made from.
class Positions {
 public:
  /// An index for each axis of `shape`, different from all before.
  Dims indices(const Shape& shape);

  /// The element of `x` at coordinates that lie inside it, with true as 1. Gives up after a bounded
  /// number of steps.
  std::optional<Dim> element(Value x, const Dims& at);

 private:
  /// offset + strides . at, plus `rise` where the column is past the row by more than `diagonal`.
  struct Table {
    int64_t offset = 0;
    Ints strides;
    int64_t rise = 0;
    int64_t diagonal = 0;
  };
  static std::optional<Table> fit(const Tensor& tensor);

  /// A tensor that has an element has no empty axis, and knowing so turns the min(size, 1) of a
  /// clamped slice into 1. These raise the lower bound of the symbols in `filled_`, or restore it.
  Dim with_filled_from(const Dim& dim, int64_t low) const;
  Dim assumed(const Dim& dim) const { return with_filled_from(dim, 1); }
  Shape shape_of(Value x) const;

  std::optional<Dim> trace(Value x, const Dims& at);
  std::optional<Dim> of_node(Value x, Dims at);
  std::optional<Dim> of_constant(Value x, const Dims& at);
  std::optional<Dim> of_elementwise(Value x, const Dims& at);
  std::optional<Dim> of_concat(Value x, Dims at);
  std::optional<Dim> of_gather(Value x, const Dims& at);
  std::optional<Dim> of_sum(Value x, Dims at);
  /// For an input of `reader` that is broadcast to its shape.
  std::optional<Dim> broadcast_element(Value input, Value reader, Dims at);

  std::unordered_map<int, std::optional<Table>> tables_;
  Dims filled_;
  int index_count_ = 0;
  int steps_left_ = 0;
};

/// `dim` with `index`, one of `Positions::indices`, replaced.
Dim with_index(const Dim& dim, const Dim& index, const Dim& value);
bool depends_on(const Dim& dim, const Dim& index);
/// The row-major position of `at` in `shape`.
Dim linear_position(const Dims& at, const Shape& shape);

}  // namespace tk
