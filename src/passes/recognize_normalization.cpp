// y / sqrt(mean(y * y) + epsilon) is an RMS norm, and a layer norm if y = x - mean(x). The gain and
// the bias stay as they are, and the primitive takes the type that it was done in.

#include <algorithm>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tk {
namespace {

struct Norm {
  Value x;
  Ints axes;
  double epsilon = 0;
  bool center = false;
  Values parts;
};

bool is_mean(Value x) { return x.is(Op::reduce) && x.attributes().kind() == Reduction::mean; }

/// `root` is what `y` is divided by.
std::optional<Norm> match_quotient(Value y, Value root) {
  if (!root.is(Op::sqrt) || !root.input(0).is(Op::add)) return std::nullopt;
  const Value sum = root.input(0);
  const Value variance = sum.input(0);
  const std::optional<double> epsilon = uniform(sum.input(1));
  if (!epsilon || !(*epsilon >= 0) || !is_mean(variance) || sum.shape() != variance.shape()) {
    return std::nullopt;
  }
  const Value square = variance.input(0);
  if (!square.is(Op::mul) || square.input(0) != y || square.input(1) != y) return std::nullopt;
  Norm norm{y, variance.attributes().ints("axes"), *epsilon, false, {square, variance, sum, root}};
  const Value mean = y.is(Op::sub) ? y.input(1) : Value();
  if (is_mean(mean) && mean.input(0) == y.input(0) && mean.attributes().ints("axes") == norm.axes) {
    norm.x = y.input(0);
    norm.center = true;
    norm.parts.insert(norm.parts.begin(), {mean, y});
  }
  return norm;
}

std::optional<Norm> match(Value x) {
  if (x.is(Op::div)) return match_quotient(x.input(0), x.input(1));
  if (!x.is(Op::mul)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Value inverse = x.input(1 - side);
    if (!inverse.is(Op::div) || uniform(inverse.input(0)) != 1) continue;
    if (auto norm = match_quotient(x.input(side), inverse.input(1))) return norm;
  }
  return std::nullopt;
}

/// Moves `axes` to the end and merges them, and undoes that afterwards.
Value normalize_along(Value x, const Norm& norm) {
  Ints order;
  Shape rows;
  Dim length = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::binary_search(norm.axes.begin(), norm.axes.end(), axis)) {
      length = length * x.dim(axis);
    } else {
      order.push_back(axis);
      rows.push_back(x.dim(axis));
    }
  }
  order.insert(order.end(), norm.axes.begin(), norm.axes.end());
  rows.push_back(length);
  const Ints back = inverse_order(order);
  const Value moved = transpose(x, order);
  const Value normalized = normalize(reshape(moved, rows), norm.epsilon, norm.center);
  return transpose(reshape(normalized, moved.shape()), back);
}

}  // namespace

std::shared_ptr<Graph> recognize_normalization(const Graph& graph) {
  return rewrite_if_needed(graph, [](const Node& old, Rewriter& into) {
    const std::optional<Norm> norm = match(old.result());
    if (!norm || norm->axes.empty() || norm->x.shape() != old.types[0].shape) return Value();
    for (const Value part : norm->parts) into.absorb(part.node());
    return normalize_along(into[norm->x], *norm);
  });
}

}  // namespace tk
