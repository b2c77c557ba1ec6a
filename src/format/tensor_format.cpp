#include "format/tensor_format.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ir/ops.h"

namespace tk {
namespace {

constexpr auto kFormats = std::to_array<TensorFormat>({
    {},
    {"CHW2", 1, 2, 2, false},
    {"HWC8", 2, 2, 8, true},
    {"CHW4", 3, 2, 4, false},
    {"CHW16", 4, 2, 16, false},
    {"CHW32", 5, 2, 32, false},
    {"DHWC8", 6, 3, 8, true},
    {"CDHW32", 7, 3, 32, false},
    {"HWC", 8, 2, 1, true},
    {"HWC16", 11, 2, 16, true},
    {"DHWC", 12, 3, 1, true},
});

}  // namespace

bool TensorFormat::suits(const Type& type) const {
  return is_linear() || (channel_axis(type.shape.size()) >= 0 && type.shape.size() < kMaxRank &&
                         bit_width(type.dtype) >= 8);
}

std::span<const TensorFormat> tensor_formats() { return kFormats; }

Shape stored_shape(const TensorFormat& format, Shape shape) {
  if (format.is_linear()) return shape;
  const auto channels = shape.begin() + format.channel_axis(shape.size());
  *channels = ceil_div(*channels, format.width);
  if (format.channels_last) {
    *channels = *channels * format.width;
    std::rotate(channels, channels + 1, shape.end());
  } else {
    shape.emplace_back(format.width);
  }
  return shape;
}

Value to_stored(Value value, const TensorFormat& format) {
  if (format.is_linear()) return value;
  const int axis = format.channel_axis(value.rank());
  const Dim vectors = ceil_div(value.dim(axis), format.width);
  Dims extra(value.rank(), 0);
  extra[axis] = vectors * format.width - value.dim(axis);
  const Value padded = pad(value, scalar_like(value, 0), Dims(value.rank(), 0), extra);
  if (format.channels_last) return move_axis(padded, axis, -1);
  Shape split = value.shape();
  split[axis] = vectors;
  split.insert(split.begin() + axis + 1, format.width);
  return move_axis(reshape(padded, split), axis + 1, -1);
}

Value from_stored(Value stored, const TensorFormat& format, const Shape& shape) {
  if (format.is_linear()) return stored;
  const int axis = format.channel_axis(shape.size());
  Shape padded = shape;
  padded[axis] = ceil_div(shape[axis], format.width) * format.width;
  const Value in_order = move_axis(stored, -1, format.channels_last ? axis : axis + 1);
  return slice_axis(reshape(in_order, padded), axis, 0, shape[axis]);
}

Ints vector_strides(const TensorFormat& format, Ints shape) {
  element_count(shape);  // Fails where a stride would overflow.
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (!format.is_linear()) {
    const int axis = format.channel_axis(shape.size());
    shape[axis] = (shape[axis] + format.width - 1) / format.width;
    if (format.channels_last) {
      std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
    }
  }
  Ints strides(shape.size(), 1);
  for (size_t i = order.size(); i-- > 1;) {
    strides[order[i - 1]] = strides[order[i]] * shape[order[i]];
  }
  return strides;
}

}  // namespace tk
