#pragma once

// Axes as expressions, since ONNX lets them be inputs. With constant axes all of this folds away.

#include "ir/graph.h"

namespace tk {

/// The axis counted from 0, with a requirement that it exists.
Dim checked_axis(Graph& graph, const Dim& axis, int rank);
/// For each axis of a tensor: 1 if it is listed, and otherwise 0.
Dims axis_flags(Graph& graph, const Dims& axes, int rank);
/// For each axis of a tensor: the value that is listed with it, or else `fallback`.
Dims spread(Graph& graph, const Dims& axes, const Dims& values, int rank, const Dim& fallback);

/// As `select`, for sizes. The result is one atom, so products of such sizes stay small.
Dim choose_size(const Dim& condition, const Dim& a, const Dim& b);
Shape without_axes(Graph& graph, const Shape& shape, const Dims& axes);
/// With a size of 1 at each of `axes`, which count in the result.
Shape with_unit_axes(Graph& graph, const Shape& shape, const Dims& axes);
/// The volume before an axis, its size, and the volume after it.
Shape around_axis(const Shape& shape, const Dim& axis);

}  // namespace tk
