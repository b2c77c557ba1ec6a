#include "network/composites.h"

#include <numeric>

#include "base/error.h"

namespace tk {

Dims joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Values joined(Values front, const Values& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Ints axes_between(int64_t first, int64_t end) {
  Ints axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape sizes_between(Value x, int64_t first, int64_t end) {
  if (first < 0) first += x.rank();
  if (end < 0) end += x.rank();
  if (first < 0 || first > end || end > x.rank()) {
    fail(Fault::invalid_model, "{} has too few axes", x.type());
  }
  return {x.shape().begin() + first, x.shape().begin() + end};
}

Dim volume_between(Value x, int64_t first, int64_t end) {
  return product(sizes_between(x, first, end));
}

Shape with_size(Shape shape, int64_t axis, const Dim& size) {
  shape[normalize_axis(axis, std::ssize(shape))] = size;
  return shape;
}

Value index_scalar(Graph& graph, const Dim& value) { return dims_tensor(graph, {value}, {}); }

Value scalar_like(Value like, const Dim& value) {
  if (!value.is_constant()) return cast(index_scalar(like.graph(), value), like.dtype());
  return constant(like.graph(), Tensor::of_integers(like.dtype(), {}, {value.value()}));
}

Value full(Graph& graph, DType dtype, Shape shape, double value) {
  return expand(scalar(graph, dtype, value), std::move(shape));
}

Value arange(Graph& graph, const Dim& count, int64_t axis, int rank) {
  return iota(graph, with_size(Shape(rank, 1), axis, count), axis);
}

Value positions(Value x, int64_t axis) { return arange(x.graph(), x.dim(axis), axis, x.rank()); }

Value operator+(Value a, const Dim& b) { return b == 0 ? a : a + scalar_like(a, b); }
Value operator-(Value a, const Dim& b) { return b == 0 ? a : a - scalar_like(a, b); }
Value operator*(Value a, const Dim& b) { return b == 1 ? a : a * scalar_like(a, b); }
Value operator/(Value a, const Dim& b) { return b == 1 ? a : a / scalar_like(a, b); }
Value operator<(Value a, Value b) { return binary(Op::less, a, b); }
Value operator<=(Value a, Value b) { return binary(Op::less_equal, a, b); }
Value operator<(Value a, double b) { return a < scalar_like(a, b); }
Value operator<=(Value a, double b) { return a <= scalar_like(a, b); }
Value operator<(double a, Value b) { return scalar_like(b, a) < b; }
Value operator<=(double a, Value b) { return scalar_like(b, a) <= b; }
Value equals(Value a, Value b) { return binary(Op::equal, a, b); }
Value equals(Value a, double b) { return equals(a, scalar_like(a, b)); }
Value operator~(Value x) { return unary(Op::bit_not, x); }
Value operator&(Value a, Value b) { return binary(Op::bit_and, a, b); }
Value operator|(Value a, Value b) { return binary(Op::bit_or, a, b); }
Value select(Value condition, Value a, double b) { return select(condition, a, scalar_like(a, b)); }
Value maximum(Value a, Value b) { return binary(Op::max, a, b); }
Value minimum(Value a, Value b) { return binary(Op::min, a, b); }

Value clamp(Value x, double low, double high) {
  const Value raised = maximum(x, scalar_like(x, low));
  return minimum(raised, scalar_like(x, high));
}

Value modulo(Value a, Value b) {
  const Value rest = binary(Op::rem, a, b);
  if (is_unsigned(a.dtype())) return rest;
  const Value is_across = select(b < 0, 0 < rest, rest < 0);
  const Value result = select(is_across, rest + b, rest);
  if (!is_float(a.dtype())) return result;
  return select(equals(rest, 0), unary(Op::sign, b) * 0.0, result);
}

Value widened(Value x) {
  return is_float(x.dtype()) && bit_width(x.dtype()) < 32 ? cast(x, DType::f32) : x;
}

Value flatten(Value x) { return reshape(x, {product(x.shape())}); }

Value unsqueeze(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Value squeeze(Value x, int64_t axis) { return split_axis(x, axis, {}); }

Value split_axis(Value x, int64_t axis, const Dims& sizes) {
  axis = normalize_axis(axis, x.rank());
  return reshape(
      x, joined(joined(sizes_between(x, 0, axis), sizes), sizes_between(x, axis + 1, x.rank())));
}

Value merge_axes(Value x, int64_t first, int64_t end) {
  const Shape front = joined(sizes_between(x, 0, first), {volume_between(x, first, end)});
  return reshape(x, joined(front, sizes_between(x, end, x.rank())));
}

Value placed(Value x, int64_t axis, int rank) {
  Shape shape = joined(Shape(normalize_axis(axis, rank), 1), x.shape());
  if (std::ssize(shape) > rank) {
    fail(Fault::invalid_model, "{} does not fit at axis {} of rank {}", x.type(), axis, rank);
  }
  shape.resize(rank, 1);
  return reshape(x, std::move(shape));
}

Value pick(Value x, int64_t axis, const Dim& position) {
  return squeeze(slice_axis(x, axis, position, 1), axis);
}

Value stack(Values parts, int64_t axis) {
  for (Value& part : parts) part = unsqueeze(part, axis);
  return concat(std::move(parts), axis);
}

Value reverse(Value x, int64_t axis) {
  return slice_axis(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

Value pad_axis(Value x, int64_t axis, const Dim& before, const Dim& after, double fill) {
  const Dims none(x.rank(), 0);
  return pad(x, scalar_like(x, fill), with_size(none, axis, before), with_size(none, axis, after));
}

Value repeat_each(Value x, int64_t axis, const Dim& times) {
  if (times == 1) return x;
  axis = normalize_axis(axis, x.rank());
  const Value single = unsqueeze(x, axis + 1);
  return merge_axes(expand(single, with_size(single.shape(), axis + 1, times)), axis, axis + 2);
}

Value is_inside(Value index, const Dim& size) {
  return (0 <= index) & (index < scalar_like(index, size));
}

Value wrap_index(Value index, const Dim& size) {
  index = cast(index, DType::i64);
  return select(index < 0, index + size, index);
}

Value clamp_index(Value index, const Dim& size) {
  const Value raised = maximum(index, scalar_like(index, 0));
  return minimum(raised, scalar_like(index, size - 1));
}

Value reflect_index(Value index, const Dim& size) {
  const Value period = scalar_like(index, 2 * size - 2);
  const Value phase = binary(Op::rem, unary(Op::abs, index), period);
  return minimum(phase, period - phase);
}

Value flat_index(const Values& coordinates, const Shape& shape) {
  KILN_ASSERT(!coordinates.empty() && coordinates.size() == shape.size());
  Value index;
  Value inside;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Value coordinate = coordinates[axis];
    index = index ? index * shape[axis] + coordinate : coordinate;
    if (coordinate.is(Op::iota) && product(coordinate.shape()) == shape[axis]) continue;
    const Value valid = is_inside(coordinate, shape[axis]);
    inside = inside ? inside & valid : valid;
  }
  return inside ? select(inside, index, scalar_like(index, product(shape))) : index;
}

Value element_positions(Value x, Value indices, int64_t axis) {
  axis = normalize_axis(axis, x.rank());
  if (indices.rank() != x.rank()) {
    fail(Fault::invalid_model, "the indices have rank {}, but the data has rank {}", indices.rank(),
         x.rank());
  }
  Values coordinates;
  for (int64_t i = 0; i < x.rank(); ++i) {
    coordinates.push_back(i == axis ? wrap_index(indices, x.dim(i)) : positions(indices, i));
  }
  return flat_index(coordinates, x.shape());
}

Value gather_elements(Value x, Value indices, int64_t axis) {
  const Value places = element_positions(x, indices, axis);
  return gather(flatten(x), places, 0);
}

}  // namespace tk
