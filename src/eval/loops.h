#pragma once

#include <vector>

#include "base/tensor.h"

namespace tk::host {

/// The strides of a row-major array, in elements, with 0 on axes of size 1 so that they broadcast.
Ints dense_strides(const Ints& shape);

/// A nest of loops that steps through several strided operands together.
struct Loops {
  struct Axis {
    int64_t size;
    Ints strides;  ///< One for each operand.
  };
  std::vector<Axis> axes;  ///< The outermost first.
  size_t operands = 0;

  Loops() = default;
  /// Over the given axes of `shape` in that order. Those of size 1 are dropped, and neighbours
  /// that every operand crosses evenly are joined.
  Loops(const Ints& shape, const std::vector<Ints>& strides, const Ints& order);
  /// Over every axis.
  Loops(const Ints& shape, const std::vector<Ints>& strides);

  /// Removes the innermost axis, or gives one of size 1 if there is none.
  Axis pop();
  int64_t count() const;

  /// Where an operand is on trip `index`.
  int64_t offset(size_t operand, int64_t index) const {
    int64_t offset = 0;
    for (size_t i = axes.size(); i-- > 1; index /= axes[i].size) {
      offset += index % axes[i].size * axes[i].strides[operand];
    }
    return axes.empty() ? 0 : offset + index * axes[0].strides[operand];
  }
};

/// 0, 1, ..., rank - 1.
Ints all_axes(size_t rank);

}  // namespace tk::host
