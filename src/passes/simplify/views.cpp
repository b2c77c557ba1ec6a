#include <algorithm>

#include "ir/ops.h"
#include "passes/patterns.h"
#include "passes/simplify/rules.h"

namespace tk {
namespace {

bool all_are(const auto& list, int64_t value) {
  return std::all_of(list.begin(), list.end(), [&](const auto& item) { return item == value; });
}

Value of_reshape(Value x) {
  const Value source = x.input(0);
  if (source.shape() == x.shape()) return source;
  // reshape(reshape(a)) = reshape(a)
  return source.is(Op::reshape) ? reshape(source.input(0), x.shape()) : Value();
}

/// transpose(reshape(a)) = reshape(transpose(a)), if the reshape only merges axes. It brings
/// together the transposes that an exporter separates by reshapes.
Value transpose_before_merge(Value merged, const Ints& order, const Shape& shape) {
  const Value source = merged.input(0);
  const std::vector<AxisGroup> groups = axis_groups(source.shape(), merged.shape());
  if (groups.size() != order.size()) return {};
  Ints finer;
  for (const int64_t axis : order) {
    for (int64_t i = groups[axis].from_begin; i < groups[axis].from_end; ++i) finer.push_back(i);
  }
  return reshape(transpose(source, std::move(finer)), shape);
}

Value of_transpose(Value x) {
  const Value source = x.input(0);
  Ints order = x.attributes().ints("order");
  // transpose(a) = reshape(a), if only axes of size 1 move.
  Ints long_axes = order;
  std::erase_if(long_axes, [&](int64_t axis) { return source.dim(axis) == 1; });
  if (std::is_sorted(long_axes.begin(), long_axes.end())) return reshape(source, x.shape());
  if (source.is(Op::reshape)) return transpose_before_merge(source, order, x.shape());
  if (!source.is(Op::transpose)) return {};
  // transpose(transpose(a, p), q) = transpose(a, p[q])
  for (int64_t& axis : order) axis = source.attributes().ints("order")[axis];
  return transpose(source.input(0), std::move(order));
}

Value of_slice(Value x) {
  const Value source = x.input(0);
  Dims starts = x.attributes().dims("starts");
  Ints steps = x.attributes().ints("steps");
  if (source.shape() == x.shape() && all_are(starts, 0) && all_are(steps, 1)) return source;
  if (source.is(Op::slice)) {
    // a[s + i * t][u + j * v] = a[(s + u * t) + j * (t * v)]
    constexpr int64_t kLongStep = 1 << 30;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const int64_t step = source.attributes().ints("steps")[axis];
      const auto [low, high] = std::minmax(step, steps[axis]);
      if (low < -kLongStep || high > kLongStep) return {};
      starts[axis] = source.attributes().dims("starts")[axis] + starts[axis] * step;
      steps[axis] *= step;
    }
    return slice(source.input(0), std::move(starts), std::move(steps), x.shape());
  }
  constexpr size_t kFewParts = 64;
  if (!source.is(Op::concat) || source.node().inputs.size() > kFewParts) return {};
  // slice(concat(..., a, ...)) = slice(a), if it lies within a.
  const int64_t axis = source.attributes().integer("axis");
  if (steps[axis] != 1) return {};
  for (const Value part : source.node().inputs) {
    if (provably_at_most(0, starts[axis]) &&
        provably_at_most(starts[axis] + x.dim(axis), part.dim(axis))) {
      return slice(part, std::move(starts), std::move(steps), x.shape());
    }
    starts[axis] = starts[axis] - part.dim(axis);
  }
  return {};
}

/// concat(a, empty) = concat(a) = a
Value of_concat(Value x) {
  const int64_t axis = x.attributes().integer("axis");
  Values parts = x.node().inputs;
  const size_t dropped = std::erase_if(parts, [&](Value part) { return part.dim(axis) == 0; });
  if (parts.empty()) return x.input(0);
  return dropped > 0 || parts.size() == 1 ? concat(std::move(parts), axis) : Value();
}

}  // namespace

Value simplify_views(Value x) {
  switch (x.op()) {
    case Op::reshape: return of_reshape(x);
    case Op::transpose: return of_transpose(x);
    case Op::slice: return of_slice(x);
    case Op::concat: return of_concat(x);
    case Op::expand:
    case Op::pad:
    case Op::reduce:
    case Op::scan: {
      // What adds no element, or combines each with no other, changes nothing.
      const bool idle = x.is(Op::scan) ? x.dim(-1) == 1 : x.input(0).shape() == x.shape();
      return idle ? x.input(0) : Value();
    }
    default: return {};
  }
}

}  // namespace tk
