#pragma once

// Functions that add primitives to the graph of their first value; `ir/op.h` has the meanings.
// They take negative axes, align ranks as NumPy does, and add nothing where nothing would change.

#include "ir/graph.h"

namespace tk {

/// `axis` in [0, rank). Fails if it is outside [-rank, rank).
int64_t normalize_axis(int64_t axis, int64_t rank);
/// The sizes of a shape without symbols.
std::optional<Ints> constant_shape(const Shape& shape);
Shape to_shape(const Ints& sizes);
/// The order of the transposition that undoes one by `order`.
Ints inverse_order(const Ints& order);

Value constant(Graph& graph, Tensor tensor);
/// Rank 0.
Value scalar(Graph& graph, DType dtype, double value);
Value scalar_like(Value like, double value);
/// A constant if every value is one.
Value dims_tensor(Graph& graph, Dims values, const Ints& shape);
Value iota(Graph& graph, Shape shape, int64_t axis);

Value unary(Op op, Value x);
Value binary(Op op, Value a, Value b);
Value select(Value condition, Value a, Value b);
Value cast(Value x, DType dtype, bool saturate = true);
Value bitcast(Value x, DType dtype);

Value operator-(Value x);
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator+(Value a, double b);
Value operator-(Value a, double b);
Value operator*(Value a, double b);
Value operator/(Value a, double b);
Value operator-(double a, Value b);
Value operator/(double a, Value b);

Value reshape(Value x, Shape shape);
/// With axes of size 1 in front.
Value with_rank(Value x, int rank);
Value transpose(Value x, Ints order);
Value move_axis(Value x, int64_t from, int64_t to);
Value expand(Value x, Shape shape);
Value slice(Value x, Dims starts, Ints steps, Shape shape);
Value slice_axis(Value x, int64_t axis, const Dim& start, const Dim& size, int64_t step = 1);
Value concat(Values parts, int64_t axis);
Value pad(Value x, Value fill, Dims before, Dims after);
Value gather(Value x, Value indices, int64_t axis);
inline bool can_update(DType dtype) { return bit_width(dtype) >= 8 && dtype != DType::f8e8m0; }
/// `size` is x's own unless it is given.
Value update(Value x, Value values, Value starts, int64_t axis, std::optional<Dim> size = {});

Value reduce(Reduction kind, Value x, Ints axes);
Value arg_reduce(Reduction kind, Value x, int64_t axis, bool last = false);
Value scan(Reduction kind, Value x, int64_t axis);
Value softmax(Value x, int64_t axis = -1);
Value normalize(Value x, double epsilon, bool center = true);
Value sort(Value x, bool descending, const Dim& count);

Value scatter(Reduction kind, Value x, Value indices, Value updates);
Value compact(Value mask, const Dim& count);
Value suppress(Value boxes, Value order, Value threshold);

/// Both of rank 2 or more.
Value matmul(Value a, Value b);
Value conv(Value x, Value weights, const Window& window, int64_t groups = 1);
Value conv_transpose(Value x, Value weights, const Window& window, int64_t groups = 1);
Value pool(Reduction kind, Value x, Ints kernel, const Window& window);

struct AttentionOptions {
  Value mask;
  double scale = 1;
  bool causal = false;
  bool zero_masked = false;
  Value lengths;
};
Value attention(Value q, Value k, Value v, const AttentionOptions& options);
/// The optional inputs of an `attention`, or none.
Value mask_among(const Values& inputs);
Value lengths_among(const Values& inputs);

/// The elements of an integer tensor as fresh symbols, whose values must lie in `range`.
Dims read_dims(Value x, const std::string& name, Range range = Range::any());

}  // namespace tk
