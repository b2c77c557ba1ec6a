// Operators whose results come from attributes and shapes.

#include <algorithm>

#include "network/onnx/tensor_proto.h"
#include "network/operators.h"

namespace tk {
namespace {

Tensor constant_value(const Call& c) {
  if (c.has_attribute("value_int")) {
    return Tensor::of_integers(DType::i64, {}, {c.integer("value_int")});
  }
  if (c.has_attribute("value_float")) {
    return Tensor::of_reals(DType::f32, {}, {c.real("value_float")});
  }
  if (c.has_attribute("value_ints")) {
    const Ints values = c.ints("value_ints");
    return Tensor::of_integers(DType::i64, {std::ssize(values)}, values);
  }
  if (c.has_attribute("value_floats")) {
    const std::vector<double> values = c.reals("value_floats");
    return Tensor::of_reals(DType::f32, {std::ssize(values)}, values);
  }
  if (c.has_attribute("value_string") || c.has_attribute("value_strings")) {
    fail(Fault::unsupported, "element type string is not supported{}", kProviderAdvice);
  }
  return c.tensor(c.has_attribute("sparse_value") ? "sparse_value" : "value");
}

Value lower_constant_of_shape(const Call& c) {
  const Tensor fill =
      c.has_attribute("value") ? c.tensor("value") : Tensor::of_reals(DType::f32, {}, {0});
  expect(fill.size() == 1, "attribute 'value' must have one element, not {}", fill.size());
  return expand(constant(c.graph(), Tensor(fill.dtype(), {}, fill.bytes())), c.dims(0));
}

Value lower_shape(const Call& c) {
  const int64_t rank = c[0].rank();
  const auto bound = [rank](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(c.integer("start", 0));
  const int64_t end = std::max(start, bound(c.integer("end", rank)));
  return dims_tensor(c.graph(), sizes_between(c[0], start, end), {end - start});
}

Value lower_range(const Call& c) {
  Graph& graph = c.graph();
  const DType dtype = c[0].dtype();
  if (!is_float(dtype)) {
    const Dim start = c.dim(0);
    const Dim limit = c.dim(1);
    const Dim step = c.dim(2);
    graph.require(1 - equal(step, 0), "a range cannot have a step of 0");
    return cast(arange(graph, max(ceil_div(limit - start, step), 0)) * step + start, dtype);
  }
  const bool is_double = c.dtype("stash_type", DType::f32) == DType::f64 && is_half(dtype);
  const auto wide = [&](size_t input) {
    return is_double ? cast(c.scalar(input), DType::f64) : widened(c.scalar(input));
  };
  const Value start = wide(0);
  const Value step = wide(2);
  const Value steps = unary(Op::ceil, (wide(1) - start) / step);
  const Dim count = max(c.read(cast(steps, DType::i64))[0], 0);
  return cast(cast(arange(graph, count), start.dtype()) * step + start, dtype);
}

Value lower_eye_like(const Call& c) {
  const Value x = c.of_rank(0, 2);
  const Value diagonal = positions(x, 0) + Dim(c.integer("k", 0));
  return cast(equals(diagonal, positions(x, 1)), c.dtype("dtype", x.dtype()));
}

Value lower_one_hot(const Call& c) {
  const Dim depth = c.dim(1);
  const Value indices = c.opset() < 11 ? cast(c[0], DType::i64) : wrap_index(c[0], depth);
  const int64_t axis = c.axis(indices.rank() + 1, -1);
  const Value classes = arange(c.graph(), depth, axis, indices.rank() + 1);
  const Value is_hot = equals(unsqueeze(indices, axis), classes);
  const Value off = pick(c.of_rank(2, 1), 0, 0);
  return select(is_hot, pick(c[2], 0, 1), off);
}

}  // namespace

OperatorGroup generator_operators() {
  std::vector<Operator> rows = {
      {"Constant", [](const Call& c) { return constant(c.graph(), constant_value(c)); }},
      {"ConstantOfShape", lower_constant_of_shape},
      {"EyeLike", lower_eye_like},
      {"OneHot", lower_one_hot},
      {"Range", lower_range},
      {"Shape", lower_shape},
      {"Size", [](const Call& c) { return index_scalar(c.graph(), product(c[0].shape())); }},
  };
  return {"Constants and shapes", "", std::move(rows)};
}

}  // namespace tk
