#include <algorithm>
#include <cmath>

#include "network/layers/lowering.h"

namespace tk {
namespace {

Value lower_constant(const Call& c) {
  const Shape shape = to_shape(c.ints("shape"));
  if (!c.has(0)) return reshape(constant(c.graph(), c.tensor("value")), shape);
  return shaped_weights(c, 0, "data", c[0].dtype(), shape);
}

/// Alpha or beta, from its input or else from its setting, which may be an exact integer.
Value fill_parameter(const Call& c, size_t input, const char* name, DType dtype) {
  if (c.has(input)) return cast(c[input], dtype);
  const auto found = c.node().attributes.find(name);
  if (found == c.node().attributes.end() || !std::holds_alternative<int64_t>(found->second)) {
    return scalar(c.graph(), dtype, c.real(name));
  }
  return cast(index_scalar(c.graph(), c.integer(name)), dtype);
}

Value lower_fill(const Call& c) {
  expect(c.has(0) || c.has_attribute("shape"), "it needs dimensions, as a setting or as input 0");
  const Shape shape = c.dims("shape", 0);
  const auto rank = static_cast<int>(shape.size());
  const size_t operation = option(c, "operation", 3);
  // Where no type was chosen, a sequence takes that of its start.
  const bool follows_start = operation == 0 && c.has(1) && c.text("to", "").empty();
  const DType dtype = follows_start ? c[1].dtype() : type_setting(c, "to");
  const DType exact = is_float(dtype) ? DType::f32 : DType::i64;
  const Value alpha = reshape(fill_parameter(c, 1, "alpha", exact), {});
  const Value beta = flatten(fill_parameter(c, 2, "beta", exact));
  if (operation == 0) {
    expect(beta.dim(0) == rank, "it has {} steps for {} axes; give one for each as input 2",
           beta.dim(0), rank);
    Value y = alpha;
    for (int axis = 0; axis < rank; ++axis) {
      y = y + cast(arange(c.graph(), shape[axis], axis, rank), exact) * pick(beta, 0, axis);
    }
    return cast(y, dtype);
  }
  expect(is_float(dtype), "random numbers must be real, not {}", dtype);
  const bool is_uniform = operation == 1;
  const Value noise = onnx(c, is_uniform ? "RandomUniformLike" : "RandomNormalLike",
                           {full(c.graph(), DType::f32, shape, 0)});
  const Value second = reshape(beta, {});
  return cast(noise * (is_uniform ? second - alpha : second) + alpha, dtype);
}

Value permuted(const Call& c, const char* name, Value x) {
  if (!c.has_attribute(name)) return x;
  Ints order = c.ints(name);
  expect(std::ssize(order) >= x.rank(), "{} is too short a permutation", order);
  order.resize(x.rank());
  expect(std::ranges::is_permutation(order, axes_between(0, x.rank())),
         "its {} transpose {} is no permutation of {} axes", name, order, x.rank());
  return transpose(x, order);
}

Value lower_shuffle(const Call& c) {
  Value x = permuted(c, "first", c[0]);
  if (const std::optional<Dims> shape = c.find_dims("shape", 1)) {
    x = onnx(c, "Reshape", {x, dims_tensor(c.graph(), *shape, {std::ssize(*shape)})},
             {{"allowzero", 1 - c.integer("zero_copies")}});
  }
  return permuted(c, "second", x);
}

Value lower_concatenation(const Call& c) {
  return concat(of_one_type(c), c.axis(c[0].rank(), default_channel_axis(c[0].rank())));
}

enum class Outside : uint8_t { error, wrap, clamp, fill, reflect };

struct Run {
  Dim start;
  Dim count;
  Dim stride;
};

Value slice_along(const Call& c, Value x, int64_t axis, const Run& run, Outside outside) {
  const auto& [start, count, stride] = run;
  const Dim size = x.dim(axis);
  const Dim last = start + (count - 1) * stride;
  const Dim is_within =
      max(min(less_equal(0, min(start, last)), less(max(start, last), size)), equal(count, 0));
  c.graph().require(less_equal(0, count), "a size of {} is negative", {count});
  if (outside == Outside::error) {
    c.graph().require(is_within, "elements {} to {} lie outside an axis of size {}",
                      {start, last, size});
  }
  const bool stays_within = outside == Outside::error || is_within == 1;
  if (stays_within && stride.is_constant() && stride != 0) {
    return slice_axis(x, axis, start, count, stride.value());
  }
  const Value index = arange(c.graph(), count) * stride + start;
  if (stays_within) return gather(x, index, axis);
  if (outside == Outside::fill) {
    const Value fill = c.has(4) ? cast(c.scalar(4), x.dtype()) : scalar_like(x, 0);
    if (stride != 1) {
      return select(placed(is_inside(index, size), axis, x.rank()), gather(x, index, axis), fill);
    }
    const Dims none(x.rank(), 0);
    const Value padded = pad(x, fill, with_size(none, axis, max(-start, 0)),
                             with_size(none, axis, max(start + count - size, 0)));
    return slice_axis(padded, axis, max(start, 0), count);
  }
  c.graph().require(max(less(0, size), equal(count, 0)), "an empty axis has no element to repeat");
  if (outside == Outside::wrap) return gather(x, modulo(index, scalar_like(index, size)), axis);
  return gather(
      x, outside == Outside::clamp ? clamp_index(index, size) : reflect_index(index, size), axis);
}

Value lower_slice(const Call& c) {
  Value x = c[0];
  const auto outside = static_cast<Outside>(option(c, "outside", 5));
  expect(!c.has(4) || outside == Outside::fill, "input 4 is only for the mode kFILL");
  const Dims axes = c.find_dims("axes", 5).value_or(to_shape(axes_between(0, x.rank())));
  const Dims starts = c.dims("start", 1);
  const Dims counts = c.dims("size", 2);
  const Dims strides = c.dims("stride", 3);
  for (const Dims* list : {&starts, &counts, &strides}) {
    expect(list->size() == axes.size(), "start {}, size {} and stride {} must each have {} values",
           starts, counts, strides, axes.size());
  }
  Ints done;
  for (size_t i = 0; i < axes.size(); ++i) {
    expect(axes[i].is_constant(), "its axes must be constants");
    const int64_t axis = normalize_axis(axes[i].value(), x.rank());
    expect(std::ranges::count(done, axis) == 0, "axis {} is listed twice", axis);
    done.push_back(axis);
    x = slice_along(c, x, axis, {starts[i], counts[i], strides[i]}, outside);
  }
  return x;
}

/// Each position of the first axis has indices of its own.
Value gather_by_batch(Value x, Value indices, int64_t axis) {
  expect(axis > 0 && indices.rank() > 0, "a shared first axis cannot be gathered from or missing");
  const Dim& batch = x.dim(0);
  const Value rows =
      flat_index({arange(x.graph(), batch, 0, indices.rank()), wrap_index(indices, x.dim(axis))},
                 {batch, x.dim(axis)});
  Value y = gather(merge_axes(move_axis(x, axis, 1), 0, 2), rows, 0);
  for (int64_t i = 1; i < axis; ++i) y = move_axis(y, indices.rank() + i - 1, i);
  return y;
}

Value lower_gather(const Call& c) {
  const size_t mode = option(c, "operation", 3);
  const int64_t shared = c.integer("shared", 0);
  if (mode == 2) return onnx(c, "GatherND", {c[0], c[1]}, {{"batch_dims", shared}});
  const int64_t axis = c.axis(c[0].rank(), 0);
  expect(shared <= (mode == 0 ? 1 : 0), "this mode cannot have {} elementwise dimensions", shared);
  if (mode == 1) return gather_elements(c[0], c[1], axis);
  return shared == 0 ? gather(c[0], c[1], axis) : gather_by_batch(c[0], c[1], axis);
}

Value lower_scatter(const Call& c) {
  static constexpr std::string_view kOperators[] = {"ScatterElements", "ScatterND"};
  return onnx(c, choose(c, "operation", kOperators), c.tensors(), {{"axis", c.integer("axis", 0)}});
}

Value lower_reverse_sequence(const Call& c) {
  const int64_t batch = normalize_axis(c.integer("batch_axis"), c[0].rank());
  const int64_t time = normalize_axis(c.integer("time_axis", 0), c[0].rank());
  expect(batch != time, "the batch and the sequence are both along axis {}", time);
  return onnx(c, "ReverseSequence", c.tensors(), {{"batch_axis", batch}, {"time_axis", time}});
}

Value as_indices(const Call& c, Value x) { return cast(x, type_setting(c, "indices", DType::i32)); }

Values lower_top_k(const Call& c) {
  const Values found = lower_as(c, "TopK", {c[0], c.optional(1)},
                                {{"axis", c.integer("axis")},
                                 {"k", c.integer("k", 0)},
                                 {"largest", 1 - c.integer("operation", 0)}});
  return {found[0], as_indices(c, found[1])};
}

Values lower_nms(const Call& c) {
  const Value scores = widened(c.of_rank(1, 3));
  const Dim batch = scores.dim(0);
  const Dim count = scores.dim(1);
  const Dim classes = scores.dim(2);
  const auto order_of = [](Value x, bool descending) { return sort(x, descending, x.dim(-1)); };
  // Where each score stands among those of its batch item.
  const Value places = order_of(order_of(merge_axes(scores, 1, 3), true), false);
  const Value is_looked_at =
      reshape(places, scores.shape()) < index_scalar(c.graph(), c.count("limit"));
  Value by_class = transpose(select(is_looked_at, scores, -INFINITY), {0, 2, 1});
  Value boxes = c[0];
  // Where each class has boxes of its own, it is a batch item with one class.
  const bool has_own_boxes = boxes.rank() == 4;
  if (has_own_boxes) {
    boxes = merge_axes(transpose(expand(boxes, {batch, count, classes, 4}), {0, 2, 1, 3}), 0, 2);
    by_class = reshape(by_class, {batch * classes, 1, count});
  }
  const Value rows = onnx(c, "NonMaxSuppression",
                          {boxes, by_class, cast(c[2], DType::i64), c.optional(3),
                           c.has(4) ? c[4] : scalar_like(scores, 0)},
                          {{"center_point_box", c.integer("format", 0)}});
  const Value first = pick(rows, 1, 0);
  const Value item = has_own_boxes ? first / classes : first;
  const Value label = has_own_boxes ? first - item * classes : pick(rows, 1, 1);
  const Value box = pick(rows, 1, 2);
  const Value offset = item * (count * classes);
  const Value keys = offset + gather(flatten(places), offset + box * classes + label, 0);
  return {as_indices(c, gather(stack({item, label, box}, 1), order_of(keys, false), 0)),
          cast(index_scalar(c.graph(), rows.dim(0)), DType::i32)};
}

}  // namespace

std::vector<Operator> movement_layers() {
  return {
      {"Concatenation", lower_concatenation},
      {"Constant", lower_constant},
      {"Fill", lower_fill},
      {"Gather", lower_gather},
      {"NMS", lower_nms},
      {"NonZero", [](const Call& c) { return as_indices(c, onnx(c, "NonZero", {c[0]})); }},
      {"OneHot",
       [](const Call& c) {
         return onnx(c, "OneHot", {c[0], c[2], c[1]}, {{"axis", c.integer("axis")}});
       }},
      {"ReverseSequence", lower_reverse_sequence},
      {"Scatter", lower_scatter},
      {"Shape", [](const Call& c) { return dims_tensor(c.graph(), c[0].shape(), {c[0].rank()}); }},
      {"Shuffle", lower_shuffle},
      {"Slice", lower_slice},
      {"Squeeze",
       [](const Call& c) { return c.dims(1).empty() ? c[0] : onnx(c, "Squeeze", c.tensors()); }},
      {"TopK", lower_top_k},
      {"Unsqueeze", [](const Call& c) { return onnx(c, "Unsqueeze", c.tensors()); }},
  };
}

}  // namespace tk
