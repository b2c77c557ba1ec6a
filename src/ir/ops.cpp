#include "ir/ops.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace tk {
namespace {

Value add(Op op, Values inputs, Attributes attributes = {}) {
  Graph& graph = inputs.front().graph();
  return graph.add(op, std::move(inputs), std::move(attributes)).result();
}

Value add_aligned(Op op, Values inputs) {
  int rank = 0;
  for (const Value input : inputs) rank = std::max(rank, input.rank());
  for (Value& input : inputs) input = with_rank(input, rank);
  return add(op, std::move(inputs));
}

/// Applies a primitive that works along the last axis to another one.
Value add_along(int64_t axis, Op op, Value x, Attributes attributes) {
  return move_axis(add(op, {move_axis(x, axis, -1)}, std::move(attributes)), -1, axis);
}

Attribute named(const char* name, auto value) { return {name, std::string(to_string(value))}; }
Attribute flag(const char* name, bool value) { return {name, int64_t{value}}; }

Attributes with_groups(const Window& window, int64_t groups) {
  Attributes attributes = window.attributes();
  attributes.set("groups", groups);
  return attributes;
}

bool all_are(const auto& list, int64_t value) {
  return std::all_of(list.begin(), list.end(), [&](const auto& item) { return item == value; });
}

}  // namespace

int64_t normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    fail(Fault::invalid_model, "axis {} does not exist in a tensor of rank {}", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

std::optional<Ints> constant_shape(const Shape& shape) {
  Ints sizes;
  for (const Dim& dim : shape) {
    if (!dim.is_constant()) return std::nullopt;
    sizes.push_back(dim.value());
  }
  return sizes;
}

Ints inverse_order(const Ints& order) {
  Ints places(order.size());
  for (int64_t place = 0; place < std::ssize(order); ++place) places[order[place]] = place;
  return places;
}

Shape to_shape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }

Value constant(Graph& graph, Tensor tensor) {
  return graph.add(Op::constant, {}, {{"value", std::move(tensor)}}).result();
}

Value scalar(Graph& graph, DType dtype, double value) {
  return constant(graph, Tensor::of_reals(dtype, {}, {value}));
}

Value scalar_like(Value like, double value) { return scalar(like.graph(), like.dtype(), value); }

Value dims_tensor(Graph& graph, Dims values, const Ints& shape) {
  if (const auto known = constant_shape(values)) {
    return constant(graph, Tensor::of_integers(DType::i64, shape, *known));
  }
  return graph.add(Op::dims, {}, {{"values", std::move(values)}, {"shape", to_shape(shape)}})
      .result();
}

Value iota(Graph& graph, Shape shape, int64_t axis) {
  axis = normalize_axis(axis, std::ssize(shape));
  return graph.add(Op::iota, {}, {{"shape", std::move(shape)}, {"axis", axis}}).result();
}

Value unary(Op op, Value x) { return add(op, {x}); }
Value binary(Op op, Value a, Value b) { return add_aligned(op, {a, b}); }
Value select(Value condition, Value a, Value b) {
  return add_aligned(Op::select, {condition, a, b});
}

Value cast(Value x, DType dtype, bool saturate) {
  if (x.dtype() == dtype) return x;
  return add(Op::cast, {x}, {named("dtype", dtype), flag("saturate", saturate)});
}

Value bitcast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : add(Op::bitcast, {x}, {named("dtype", dtype)});
}

Value operator-(Value x) { return unary(Op::neg, x); }
Value operator+(Value a, Value b) { return binary(Op::add, a, b); }
Value operator-(Value a, Value b) { return binary(Op::sub, a, b); }
Value operator*(Value a, Value b) { return binary(Op::mul, a, b); }
Value operator/(Value a, Value b) { return binary(Op::div, a, b); }
Value operator+(Value a, double b) { return a + scalar_like(a, b); }
Value operator-(Value a, double b) { return a - scalar_like(a, b); }
Value operator*(Value a, double b) { return a * scalar_like(a, b); }
Value operator/(Value a, double b) { return a / scalar_like(a, b); }
Value operator-(double a, Value b) { return scalar_like(b, a) - b; }
Value operator/(double a, Value b) { return scalar_like(b, a) / b; }

Value reshape(Value x, Shape shape) {
  return x.shape() == shape ? x : add(Op::reshape, {x}, {{"shape", std::move(shape)}});
}

Value with_rank(Value x, int rank) {
  if (x.rank() > rank)
    fail(Fault::invalid_model, "{} cannot be broadcast to rank {}", x.type(), rank);
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshape(x, std::move(shape));
}

Value transpose(Value x, Ints order) {
  bool moves = std::ssize(order) != x.rank();
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    order[i] = normalize_axis(order[i], x.rank());
    moves = moves || order[i] != i;
  }
  return moves ? add(Op::transpose, {x}, {{"order", std::move(order)}}) : x;
}

Value move_axis(Value x, int64_t from, int64_t to) {
  from = normalize_axis(from, x.rank());
  to = normalize_axis(to, x.rank());
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, std::move(order));
}

Value expand(Value x, Shape shape) {
  x = with_rank(x, static_cast<int>(shape.size()));
  return x.shape() == shape ? x : add(Op::expand, {x}, {{"shape", std::move(shape)}});
}

Value slice(Value x, Dims starts, Ints steps, Shape shape) {
  if (shape == x.shape() && all_are(starts, 0) && all_are(steps, 1)) return x;
  return add(
      Op::slice, {x},
      {{"starts", std::move(starts)}, {"steps", std::move(steps)}, {"shape", std::move(shape)}});
}

Value slice_axis(Value x, int64_t axis, const Dim& start, const Dim& size, int64_t step) {
  axis = normalize_axis(axis, x.rank());
  Dims starts(x.rank(), 0);
  Ints steps(x.rank(), 1);
  Shape shape = x.shape();
  starts[axis] = start;
  steps[axis] = step;
  shape[axis] = size;
  return slice(x, std::move(starts), std::move(steps), std::move(shape));
}

Value concat(Values parts, int64_t axis) {
  if (parts.empty()) fail(Fault::invalid_model, "there is nothing to concatenate");
  axis = normalize_axis(axis, parts[0].rank());
  return parts.size() == 1 ? parts[0] : add(Op::concat, std::move(parts), {{"axis", axis}});
}

Value pad(Value x, Value fill, Dims before, Dims after) {
  if (all_are(before, 0) && all_are(after, 0)) return x;
  return add(Op::pad, {x, fill}, {{"before", std::move(before)}, {"after", std::move(after)}});
}

Value gather(Value x, Value indices, int64_t axis) {
  return add(Op::gather, {x, indices}, {{"axis", normalize_axis(axis, x.rank())}});
}

Value update(Value x, Value values, Value starts, int64_t axis, std::optional<Dim> size) {
  axis = normalize_axis(axis, x.rank());
  return add(Op::update, {x, values, cast(starts, DType::i64)},
             {{"axis", axis}, {"size", Dims{size.value_or(x.dim(axis))}}});
}

Value reduce(Reduction kind, Value x, Ints axes) {
  if (axes.empty()) return x;
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return add(Op::reduce, {x}, {named("kind", kind), {"axes", std::move(axes)}});
}

Value arg_reduce(Reduction kind, Value x, int64_t axis, bool last) {
  return add_along(axis, Op::arg_reduce, x, {named("kind", kind), flag("last", last)});
}

Value scan(Reduction kind, Value x, int64_t axis) {
  return add_along(axis, Op::scan, x, {named("kind", kind)});
}

Value softmax(Value x, int64_t axis) { return add_along(axis, Op::softmax, x, {}); }

Value normalize(Value x, double epsilon, bool center) {
  return add(Op::normalize, {x}, {{"epsilon", epsilon}, flag("center", center)});
}

Value sort(Value x, bool descending, const Dim& count) {
  return add(Op::sort, {x}, {flag("descending", descending), {"count", Dims{count}}});
}

Value scatter(Reduction kind, Value x, Value indices, Value updates) {
  return add(Op::scatter, {x, indices, updates}, {named("kind", kind)});
}

Value compact(Value mask, const Dim& count) {
  return add(Op::compact, {mask}, {{"count", Dims{count}}});
}

Value suppress(Value boxes, Value order, Value threshold) {
  return add(Op::suppress, {boxes, order, threshold});
}

Value matmul(Value a, Value b) { return add_aligned(Op::matmul, {a, b}); }

Value conv(Value x, Value weights, const Window& window, int64_t groups) {
  return add(Op::conv, {x, weights}, with_groups(window, groups));
}

Value conv_transpose(Value x, Value weights, const Window& window, int64_t groups) {
  return add(Op::conv_transpose, {x, weights}, with_groups(window, groups));
}

Value pool(Reduction kind, Value x, Ints kernel, const Window& window) {
  Attributes attributes = window.attributes();
  attributes.set("kind", std::string(to_string(kind)));
  attributes.set("kernel", std::move(kernel));
  return add(Op::pool, {x}, std::move(attributes));
}

Value attention(Value q, Value k, Value v, const AttentionOptions& options) {
  Values inputs = {q, k, v};
  if (options.mask) inputs.push_back(with_rank(options.mask, 4));
  if (options.lengths) inputs.push_back(cast(with_rank(options.lengths, 4), DType::i32));
  return add(Op::attention, std::move(inputs),
             {{"scale", options.scale},
              flag("causal", options.causal),
              flag("zero_masked", options.zero_masked)});
}

Value mask_among(const Values& inputs) {
  return inputs.size() > 3 && is_float(inputs[3].dtype()) ? inputs[3] : Value();
}

Value lengths_among(const Values& inputs) {
  return inputs.size() > 3 && inputs.back().dtype() == DType::i32 ? inputs.back() : Value();
}

Dims read_dims(Value x, const std::string& name, Range range) {
  constexpr int64_t kMaxCount = 1 << 12;
  const int64_t count = product(x.shape()).value();
  if (count > kMaxCount) {
    fail(Fault::unsupported, "'{}' is used as a list of sizes, but has {} elements", name, count);
  }
  Graph& graph = x.graph();
  Dims symbols;
  for (int64_t i = 0; i < count; ++i) {
    symbols.push_back(graph.new_symbol(count == 1 ? name : str("{}[{}]", name, i), range));
  }
  graph.add(Op::read_dims, {cast(x, DType::i64)}, {{"symbols", symbols}});
  return symbols;
}

}  // namespace tk
