#pragma once

#include <span>
#include <string_view>

#include "ir/graph.h"

namespace tk {

/// How the caller lays out an input or an output. The default is dense and row-major.
struct TensorFormat {
  std::string_view name = "LINEAR";
  int number = 0;        ///< Its value in `nvinfer1::TensorFormat`.
  int spatial_axes = 0;  ///< The axes that follow the channels.
  int width = 1;         ///< The channels are padded to whole vectors of this many.
  /// All channels come after the spatial axes. Otherwise only the lanes of one vector do.
  bool channels_last = false;

  bool is_linear() const { return spatial_axes == 0; }
  int channel_axis(size_t rank) const { return static_cast<int>(rank) - spatial_axes - 1; }
  bool suits(const Type& type) const;
};

/// By number.
std::span<const TensorFormat> tensor_formats();

/// The shape of the row-major array that holds a tensor of `shape` in this format.
Shape stored_shape(const TensorFormat& format, Shape shape);
/// That array as views of a tensor, with zeros for padding, and the tensor as views of the array.
Value to_stored(Value value, const TensorFormat& format);
Value from_stored(Value stored, const TensorFormat& format, const Shape& shape);

/// Counted in vectors. That of the channels steps from one vector to the next.
Ints vector_strides(const TensorFormat& format, Ints shape);

}  // namespace tk
