#include "network/onnx/axes.h"
#include "network/operators.h"

namespace tk {
namespace {

/// Past any real size, and far enough from the ends of int64 that sums of bounds cannot overflow.
constexpr int64_t kFar = int64_t{1} << 56;
/// Exporters write "to the end" as any constant from here up.
constexpr int64_t kOpenEnd = 1'000'000'000;

Dims tamed(Dims values) {
  for (Dim& value : values) {
    const bool is_size = !value.is_constant() && value.range() != Range::any();
    if (!is_size) value = max(min(value, kFar), -kFar);
  }
  return values;
}

Dims listed_axes(const Call& c, size_t input, size_t fallback_count) {
  if (std::optional<Dims> axes = c.find_dims("axes", input)) return std::move(*axes);
  return to_shape(axes_between(0, static_cast<int64_t>(fallback_count)));
}

/// As `spread`, with short expressions even if only a run tells the axes.
Dims by_axis(const Call& c, const Dims& axes, const Dims& values, int64_t fallback) {
  const Dims all = spread(c.graph(), axes, values, c[0].rank(), fallback);
  return constant_shape(axes) ? all : c.region().arithmetic().abbreviate(all);
}

/// `end` within an axis, in its simplest form.
Dim clamp_end(const Call& c, const Dim& end, const Dim& size) {
  if (!end.is_constant() || end.value() < kOpenEnd || size.is_constant()) {
    return c.region().clamped_ends().clamp(c.graph(), end, size);
  }
  if (end.value() < kFar) {
    c.graph().require(less_equal(size, end), "an axis of {} is longer than its slice's end, {}",
                      {size, end});
  }
  return size;
}

Value slice_one_axis(const Call& c, Value x, int axis, Dim start, Dim end, const Dim& step) {
  const Dim& size = x.dim(axis);
  x.graph().require(1 - equal(step, 0), "a slice cannot have a step of 0");
  const bool is_whole_backward = end.is_constant() && end.value() == -kFar;
  start = max(start + less(start, 0) * size, 0);
  end = is_whole_backward ? -1 : end + less(end, 0) * size;
  const Dim forward = less(0, step);
  if (forward == 1) {
    end = clamp_end(c, end, size);
  } else {
    start = min(start, size - 1 + forward);
    end = min(max(end, forward - 1), size - 1 + forward);
  }
  const Dim count = max(ceil_div(end - start, step), 0);
  if (!step.is_constant()) return gather(x, arange(x.graph(), count) * step + start, axis);
  const bool is_single = count.range().high <= 1;
  return slice_axis(x, axis, count == 0 ? 0 : start, count, is_single ? 1 : step.value());
}

Value lower_slice(const Call& c) {
  Value x = c[0];
  const Dims listed_starts = c.dims("starts", 1);
  const Dims axes = listed_axes(c, 3, listed_starts.size());
  const Dims starts = by_axis(c, axes, tamed(listed_starts), 0);
  const Dims ends = by_axis(c, axes, tamed(c.dims("ends", 2)), kFar);
  const Dims steps = by_axis(c, axes, c.has(4) ? tamed(c.dims(4)) : Dims(axes.size(), 1), 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    x = slice_one_axis(c, x, axis, starts[axis], ends[axis], steps[axis]);
  }
  return x;
}

Values lower_split(const Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(x.rank(), 0);
  const auto count = static_cast<int64_t>(c.output_count());
  Dims sizes = c.find_dims("split", 1).value_or(Dims());
  expect(c.integer("num_outputs", count) == count, "'num_outputs' is {}, but there are {} outputs",
         c.integer("num_outputs", count), count);
  if (sizes.empty() && count > 0) {
    const Dim each = c.opset() >= 18 ? ceil_div(x.dim(axis), count) : x.dim(axis) / count;
    sizes.assign(count, each);
    if (c.opset() >= 18) sizes.back() = x.dim(axis) - each * (count - 1);
  }
  expect(std::ssize(sizes) == count, "there are {} sizes for {} outputs", sizes.size(), count);
  Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(slice_axis(x, axis, start, size));
    start = start + size;
  }
  c.graph().require(equal(start, x.dim(axis)), "the parts add up to {}, but the axis has size {}",
                    {start, x.dim(axis)});
  return parts;
}

Value lower_concat(const Call& c) {
  const int64_t axis = c.integer("axis", c.opset() < 4 ? std::optional(1) : std::nullopt);
  // PyTorch lets an empty vector join tensors of any rank, and exports it so.
  Values parts = c.tensors();
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  return parts.empty() ? c[0] : concat(std::move(parts), axis);
}

/// Pads one axis with its own elements, after cutting off what negative amounts name.
Value extend(Value x, int axis, const Dim& before, const Dim& after, const std::string& mode) {
  if (before == 0 && after == 0) return x;
  const Dim count = before + x.dim(axis) + after;
  const Dim kept = x.dim(axis) + min(before, 0) + min(after, 0);
  x.graph().require(max(less(0, kept), equal(count, 0)),
                    "an empty axis can only be padded with a constant");
  const Value index = arange(x.graph(), count) - max(before, 0);
  const Value inside = mode == "edge"      ? clamp_index(index, kept)
                       : mode == "reflect" ? reflect_index(index, kept)
                                           : modulo(index, scalar_like(index, kept));
  return gather(x, inside + max(-before, 0), axis);
}

Dims positive_parts(Dims amounts, int sign = 1) {
  for (Dim& amount : amounts) amount = max(amount * sign, 0);
  return amounts;
}

Value lower_pad(const Call& c) {
  Value x = c[0];
  const Dims pads = c.dims(c.opset() < 2 ? "paddings" : "pads", 1);
  const Dims axes = listed_axes(c, 3, x.rank());
  expect(pads.size() == 2 * axes.size(), "there are {} pads for {} axes", pads.size(), axes.size());
  const auto middle = pads.begin() + std::ssize(axes);
  const Dims before = by_axis(c, axes, {pads.begin(), middle}, 0);
  const Dims after = by_axis(c, axes, {middle, pads.end()}, 0);
  const std::string mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode != "constant") {
    for (int axis = 0; axis < x.rank(); ++axis)
      x = extend(x, axis, before[axis], after[axis], mode);
    return x;
  }
  // Negative amounts are cut off last, so that the sizes are plain sums whatever the signs.
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis)
    shape[axis] = before[axis] + shape[axis] + after[axis];
  const bool has_fill = c.has(2) && product(c[2].shape()) != 0;
  const Value fill = has_fill ? c.scalar(2) : scalar_like(x, c.real("value", 0));
  x = pad(x, fill, positive_parts(before), positive_parts(after));
  return slice(x, positive_parts(before, -1), Ints(x.rank(), 1), shape);
}

Value lower_center_crop_pad(const Call& c) {
  Value x = c[0];
  const Dims sizes = c.dims(1);
  const Ints axes = c.ints("axes", axes_between(0, x.rank()));
  expect(sizes.size() == axes.size(), "there are {} sizes for {} axes", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim kept = min(sizes[i], x.dim(axes[i]));
    const Dim added = sizes[i] - kept;
    x = slice_axis(x, axes[i], (x.dim(axes[i]) - kept) / 2, kept);
    x = pad_axis(x, axes[i], added / 2, added - added / 2);
  }
  return x;
}

}  // namespace

OperatorGroup slicing_operators() {
  std::vector<Operator> rows = {
      {"CenterCropPad", lower_center_crop_pad},
      {"Concat", lower_concat},
      {"Pad", lower_pad},
      {"Slice", lower_slice},
      {"Split", lower_split},
  };
  return {"Slicing and joining", "", std::move(rows)};
}

}  // namespace tk
