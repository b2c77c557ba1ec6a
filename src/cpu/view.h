#pragma once

#include <optional>

#include "ir/graph.h"

namespace tk::cpu {

/// A view at known sizes. Axes of size 1 have stride 0, so they broadcast.
struct Operand {
  DType dtype;
  Ints shape;
  Ints strides;
};

/// Where the elements of a value lie in a buffer, at any sizes. Moving data is changing a view.
struct View {
  int buffer = -1;
  Type type;
  Dim offset;  ///< In elements, like the strides.
  Dims strides;
  Ints depths;        ///< An axis of greater depth varies faster in memory.
  bool whole = true;  ///< It shows each element of its buffer exactly once.

  /// Without gaps, with the axes in `order` from the outermost.
  static View dense(int buffer, const Type& type, const Ints& order);

  /// The axes from the outermost in memory.
  Ints order() const;
  /// Whether it provably has no gaps and that order. It may start at an offset.
  bool is_dense(const Ints& order) const;
  /// Whether neighbours along the axis provably are neighbours in memory.
  bool is_contiguous(size_t axis) const;
  bool repeats() const;

  View transposed(const Ints& order) const;
  View expanded(const Shape& shape) const;
  View sliced(const Dims& starts, const Ints& steps, const Shape& shape) const;
  /// Nothing if strides cannot express it.
  std::optional<View> reshaped(const Shape& shape) const;

  Operand at(const Bindings& bindings) const;
  bool operator==(const View&) const = default;
};

/// The order 0, 2, 3, ..., 1.
Ints channels_last(size_t rank);

}  // namespace tk::cpu
