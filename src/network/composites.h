#pragma once

// Short combinations of primitives that many lowerings share. Axes may be negative.

#include "ir/ops.h"

namespace tk {

Dims joined(Dims front, const Dims& back);
Values joined(Values front, const Values& back);
/// The axes, the sizes, and the product of the sizes, from `first` up to but without `end`.
Ints axes_between(int64_t first, int64_t end);
Shape sizes_between(Value x, int64_t first, int64_t end);
Dim volume_between(Value x, int64_t first, int64_t end);
Shape with_size(Shape shape, int64_t axis, const Dim& size);

/// Rank 0, int64.
Value index_scalar(Graph& graph, const Dim& value);
Value scalar_like(Value like, const Dim& value);
Value full(Graph& graph, DType dtype, Shape shape, double value);
/// int64 0 to `count` - 1 along one axis, with size 1 along the others.
Value arange(Graph& graph, const Dim& count, int64_t axis = 0, int rank = 1);
/// The positions along one axis of `x`, in that form.
Value positions(Value x, int64_t axis);

Value operator+(Value a, const Dim& b);
Value operator-(Value a, const Dim& b);
Value operator*(Value a, const Dim& b);
Value operator/(Value a, const Dim& b);
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator<(Value a, double b);
Value operator<=(Value a, double b);
Value operator<(double a, Value b);
Value operator<=(double a, Value b);
Value equals(Value a, Value b);
Value equals(Value a, double b);
Value operator~(Value x);
Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value select(Value condition, Value a, double b);
Value maximum(Value a, Value b);
Value minimum(Value a, Value b);
Value clamp(Value x, double low, double high);
/// Takes the divisor's sign.
Value modulo(Value a, Value b);
/// float32 for floats that are narrower, and otherwise `x` itself.
Value widened(Value x);

Value flatten(Value x);
Value unsqueeze(Value x, int64_t axis);
Value squeeze(Value x, int64_t axis);
Value split_axis(Value x, int64_t axis, const Dims& sizes);
Value merge_axes(Value x, int64_t first, int64_t end);
/// `x` with axes of size 1 around it, so that its first axis is `axis` of `rank`.
Value placed(Value x, int64_t axis, int rank);
/// One position of an axis, without that axis.
Value pick(Value x, int64_t axis, const Dim& position);
Value stack(Values parts, int64_t axis);
Value reverse(Value x, int64_t axis);
Value pad_axis(Value x, int64_t axis, const Dim& before, const Dim& after, double fill = 0);
/// Each element `times` in a row along an axis.
Value repeat_each(Value x, int64_t axis, const Dim& times);

/// Whether 0 <= `index` < `size`.
Value is_inside(Value index, const Dim& size);
/// int64, with negative indices counted from the end.
Value wrap_index(Value index, const Dim& size);
Value clamp_index(Value index, const Dim& size);
/// Mirrored into range without repeating the border: -1 becomes 1.
Value reflect_index(Value index, const Dim& size);
/// The row-major position of `coordinates` in `shape`; the element count, which `gather` and
/// `scatter` take as outside, where one of them is out of range.
Value flat_index(const Values& coordinates, const Shape& shape);
/// The flat positions in `x` that ONNX's GatherElements reads.
Value element_positions(Value x, Value indices, int64_t axis);
Value gather_elements(Value x, Value indices, int64_t axis);

}  // namespace tk
