// y / sqrt(mean(y * y) + epsilon) is an RMS norm, and a layer norm if y = x - mean(x). The gain and
// the bias stay as they are, and the primitive takes the type that it was done in. With a sum for
// the mean it is that norm times a constant, which gives vectors of length 1.

#include <algorithm>
#include <cmath>
#include <ranges>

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
  double scale = 1;
};

bool is_mean(Value x) { return x.is(Op::reduce) && x.attributes().kind() == Reduction::mean; }

bool sums_squares_of(Value y, Value sum) {
  return sum.is(Op::reduce) && sum.input(0).is(Op::mul) &&
         sum.input(0).node().inputs == Values{y, y};
}

/// y / sqrt(sum(y * y) + epsilon), where the epsilon is optional.
std::optional<Norm> match_unit_vectors(Value y, Value root) {
  if (!root.is(Op::sqrt)) return std::nullopt;
  const bool is_offset = root.input(0).is(Op::add);
  const Value sum = is_offset ? root.input(0).input(0) : root.input(0);
  if (!sums_squares_of(y, sum) || sum.attributes().kind() != Reduction::sum ||
      sum.shape() != root.shape())
    return std::nullopt;
  const Ints& axes = sum.attributes().ints("axes");
  Dim length = 1;
  for (const int64_t axis : axes) length = length * y.dim(axis);
  const auto count = static_cast<double>(known_or(length, 0));
  const std::optional<double> epsilon = is_offset ? uniform(root.input(0).input(1)) : 0;
  if (count == 0 || !epsilon || !(*epsilon >= 0)) return std::nullopt;
  return Norm{y, axes, *epsilon / count, false, {sum.input(0), sum, root}, 1 / std::sqrt(count)};
}

/// Whether a few steps lead to `x` from a product, where lowering to float16 begins.
bool follows_product(Value x, int steps = 6) {
  if (x.is(Op::matmul) || x.is(Op::conv)) return !keeps_precision(x.node());
  const bool keeps_scale = x.is(Op::add) || is_movement(x.op());
  return steps > 0 && keeps_scale &&
         std::ranges::any_of(x.node().inputs | std::views::take(2),
                             [&](Value input) { return follows_product(input, steps - 1); });
}

/// y / max(length, floor), as PyTorch's `normalize` has it. A floor differs from an epsilon only
/// for lengths near it, which float16 has none of.
std::optional<Norm> match_floored(Value y, Value divisor, bool may_be_float16) {
  constexpr double kHighestFloor = 1e-10;
  const Value source = y.is(Op::cast) ? y.input(0) : y;
  if (source.dtype() != DType::f16 &&
      !(may_be_float16 && y.dtype() == DType::f32 && follows_product(y)))
    return std::nullopt;
  std::optional<Norm> norm = match_unit_vectors(y, divisor.input(0));
  if (!norm || norm->epsilon != 0 || divisor.shape() != divisor.input(0).shape())
    return std::nullopt;
  const std::optional<double> floor = uniform(divisor.input(1));
  if (!floor || !(*floor == 0 || (*floor >= 1e-15 && *floor <= kHighestFloor))) return std::nullopt;
  norm->epsilon = std::pow(*floor * norm->scale, 2);
  return norm;
}

/// `root` is what `y` is divided by.
std::optional<Norm> match_quotient(Value y, Value root, bool may_be_float16) {
  if (root.is(Op::max)) return match_floored(y, root, may_be_float16);
  if (auto norm = match_unit_vectors(y, root)) return norm;
  if (!root.is(Op::sqrt) || !root.input(0).is(Op::add)) return std::nullopt;
  const Value sum = root.input(0);
  const Value variance = sum.input(0);
  const std::optional<double> epsilon = uniform(sum.input(1));
  if (!epsilon || !(*epsilon >= 0) || !is_mean(variance) || sum.shape() != variance.shape() ||
      !sums_squares_of(y, variance)) {
    return std::nullopt;
  }
  Norm norm{y,
            variance.attributes().ints("axes"),
            *epsilon,
            false,
            {variance.input(0), variance, sum, root}};
  const Value mean = y.is(Op::sub) ? y.input(1) : Value();
  if (is_mean(mean) && mean.input(0) == y.input(0) && mean.attributes().ints("axes") == norm.axes) {
    norm.x = y.input(0);
    norm.center = true;
    norm.parts.insert(norm.parts.begin(), {mean, y});
  }
  return norm;
}

std::optional<Norm> match(Value x, bool may_be_float16) {
  if (x.is(Op::div)) return match_quotient(x.input(0), x.input(1), may_be_float16);
  if (!x.is(Op::mul)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Value inverse = x.input(1 - side);
    if (!inverse.is(Op::div) || uniform(inverse.input(0)) != 1) continue;
    if (auto norm = match_quotient(x.input(side), inverse.input(1), may_be_float16)) return norm;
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

std::shared_ptr<Graph> recognize_normalization(const Graph& graph, DType precision) {
  return rewrite_if_needed(graph, [=](const Node& old, Rewriter& into) {
    const std::optional<Norm> norm =
        match(old.result(), precision == DType::f16 && !keeps_precision(old));
    if (!norm || norm->axes.empty() || norm->x.shape() != old.types[0].shape) return Value();
    for (const Value part : norm->parts) into.absorb(part.node());
    const Value normalized = normalize_along(into[norm->x], *norm);
    return norm->scale == 1 ? normalized : normalized * norm->scale;
  });
}

}  // namespace tk
