#include "network/onnx/axes.h"

#include "base/error.h"
#include "ir/ops.h"

namespace tk {
namespace {

void require_distinct(Graph& graph, const Dims& flags, size_t count) {
  Dim total = 0;
  for (const Dim& flag : flags) total = total + flag;
  graph.require(equal(total, static_cast<int64_t>(count)), "an axis is listed twice");
}

}  // namespace

Dim checked_axis(Graph& graph, const Dim& axis, int rank) {
  graph.require(min(less_equal(-rank, axis), less(axis, rank)),
                "axis {} does not exist in a tensor of rank {}", {axis, rank});
  return axis % rank;
}

Dims axis_flags(Graph& graph, const Dims& axes, int rank) {
  Dims flags(rank, 0);
  for (const Dim& listed : axes) {
    const Dim axis = checked_axis(graph, listed, rank);
    for (int i = 0; i < rank; ++i) flags[i] = max(flags[i], equal(axis, i));
  }
  return flags;
}

Dims spread(Graph& graph, const Dims& axes, const Dims& values, int rank, const Dim& fallback) {
  if (axes.size() != values.size()) {
    fail(Fault::invalid_model, "there are {} axes, but {} values for them", axes.size(),
         values.size());
  }
  require_distinct(graph, axis_flags(graph, axes, rank), axes.size());
  Dims result(rank, fallback);
  for (size_t k = 0; k < axes.size(); ++k) {
    for (int i = 0; i < rank; ++i) {
      result[i] = result[i] + equal(axes[k] % rank, i) * (values[k] - fallback);
    }
  }
  return result;
}

Dim choose_size(const Dim& condition, const Dim& a, const Dim& b) {
  if (condition.is_constant() || a == b) return condition == 0 ? b : a;
  return max(condition * a, (1 - condition) * b);
}

Shape without_axes(Graph& graph, const Shape& shape, const Dims& axes) {
  const Dims flags = axis_flags(graph, axes, static_cast<int>(shape.size()));
  Shape result;
  if (constant_shape(flags)) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (flags[axis] == 0) result.push_back(shape[axis]);
    }
    return result;
  }
  require_distinct(graph, flags, axes.size());
  result.resize(shape.size() - std::min(axes.size(), shape.size()));
  Dim kept = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (int64_t i = 0; i < std::ssize(result); ++i) {
      result[i] = max(result[i], min(equal(kept, i), 1 - flags[axis]) * shape[axis]);
    }
    kept = kept + 1 - flags[axis];
  }
  return result;
}

Shape with_unit_axes(Graph& graph, const Shape& shape, const Dims& axes) {
  const size_t rank = shape.size() + axes.size();
  if (rank > kMaxRank) {
    fail(Fault::unsupported, "a tensor of rank {} is past the limit of {}", rank, kMaxRank);
  }
  const Dims flags = axis_flags(graph, axes, static_cast<int>(rank));
  require_distinct(graph, flags, axes.size());
  Shape result;
  Dim kept = 0;
  for (const Dim& flag : flags) {
    Dim size = 0;
    for (int64_t i = 0; i < std::ssize(shape); ++i) {
      size = kept == i            ? shape[i]
             : kept.is_constant() ? size
                                  : max(size, equal(kept, i) * shape[i]);
    }
    result.push_back(choose_size(flag, 1, size));
    kept = kept + 1 - flag;
  }
  return result;
}

Shape around_axis(const Shape& shape, const Dim& axis) {
  Shape parts(3, 1);
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    parts[0] = parts[0] * choose_size(less(i, axis), shape[i], 1);
    parts[1] = parts[1] * choose_size(equal(i, axis), shape[i], 1);
    parts[2] = parts[2] * choose_size(less(axis, i), shape[i], 1);
  }
  return parts;
}

}  // namespace tk
