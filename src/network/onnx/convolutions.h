#pragma once

#include "network/call.h"

namespace tk {

/// From the attributes "strides", "dilations", "pads" and "auto_pad".
Window window_of(const Call& c, const Shape& image, const Shape& kernel);
/// How many places the kernel takes along each axis.
Shape window_counts(const Window& window, const Shape& image, const Shape& kernel);
/// For each axis of the image, the int64 coordinate that is read at [places..., kernel...].
Values window_coordinates(Graph& graph, const Window& window, const Shape& places,
                          const Shape& kernel);

/// With the node's window and groups.
Value convolve(const Call& c, Value x, Value weights);
/// Adds a vector along axis 1, unless it is none.
Value add_channel_bias(Value x, Value bias);

}  // namespace tk
