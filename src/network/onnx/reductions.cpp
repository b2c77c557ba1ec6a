#include <cmath>

#include "ir/index_check.h"
#include "network/onnx/activations.h"
#include "network/onnx/axes.h"
#include "network/onnx/numerics.h"
#include "network/operators.h"

namespace tk {
namespace {

/// Reduces `axes` and keeps them.
using Reducer = Value (*)(Value x, const Ints& axes);

template <Reduction kind>
Value plain(Value x, const Ints& axes) {
  return reduce(kind, x, axes);
}

Value sum(Value x, const Ints& axes) { return reduce(Reduction::sum, x, axes); }

/// ONNX leaves the mean of nothing open. Exporters count on ONNX Runtime's, which is 0.
Value mean(Value x, const Ints& axes) {
  const Value y = reduce(Reduction::mean, x, axes);
  Dim is_empty = 0;
  for (const int64_t axis : axes) is_empty = max(is_empty, equal(x.dim(axis), 0));
  if (is_empty == 0) return y;
  return select(cast(index_scalar(x.graph(), is_empty), DType::boolean), scalar_like(y, 0), y);
}

Value as_real(Value x) { return is_float(x.dtype()) ? widened(x) : cast(x, DType::f64); }
Value l1_norm(Value x, const Ints& axes) { return sum(unary(Op::abs, x), axes); }
Value sum_square(Value x, const Ints& axes) { return sum(widened(x) * widened(x), axes); }
Value l2_norm(Value x, const Ints& axes) { return unary(Op::sqrt, sum_square(as_real(x), axes)); }
Value log_sum(Value x, const Ints& axes) { return unary(Op::log, sum(as_real(x), axes)); }

Value log_sum_exp(Value x, const Ints& axes) {
  x = as_real(x);
  const Value peak = reduce(Reduction::max, x, axes);
  const Value shift = select(unary(Op::abs, peak) < INFINITY, peak, 0);
  return log_sum(unary(Op::exp, x - shift), axes) + shift;
}

Value reduce_by(const Call& c, Reducer reducer) {
  const Value x = c[0];
  Dims axes = c.find_dims("axes", 1).value_or(Dims());
  if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = to_shape(axes_between(0, x.rank()));
  // Where only a run decides whether an axis is reduced, it is split into a part that stays and a
  // part that is reduced, one of which has size 1.
  const Dims flags = axis_flags(c.graph(), axes, x.rank());
  Shape split;
  Shape kept;
  Ints reduced;
  for (int axis = 0; axis < x.rank(); ++axis) {
    kept.push_back(choose_size(flags[axis], 1, x.dim(axis)));
    if (flags[axis] != 1) split.push_back(kept.back());
    if (flags[axis] == 0) continue;
    reduced.push_back(std::ssize(split));
    split.push_back(choose_size(flags[axis], x.dim(axis), 1));
  }
  const Value y = cast(reducer(reshape(x, split), reduced), x.dtype());
  return reshape(y, c.flag("keepdims", true) ? kept : without_axes(c.graph(), x.shape(), axes));
}

template <Reducer reducer>
Value lower_reduce(const Call& c) {
  return reduce_by(c, reducer);
}

template <Reduction kind>
Value lower_arg_reduce(const Call& c) {
  const int64_t axis = c.axis(c[0].rank(), 0);
  c.graph().require(less(0, c[0].dim(axis)), "an empty axis has no extreme element");
  const Value x = c[0].dtype() == DType::boolean ? cast(c[0], DType::u8) : c[0];
  const Value y = arg_reduce(kind, x, axis, c.flag("select_last_index"));
  return c.flag("keepdims", true) ? y : squeeze(y, axis);
}

template <Reduction kind>
Value lower_scan(const Call& c) {
  const Dim listed = checked_axis(c.graph(), c.dim(1), c[0].rank());
  const int64_t axis = known_or(listed, 1);
  Value x = listed.is_constant() ? c[0] : reshape(c[0], around_axis(c[0].shape(), listed));
  if (c.flag("reverse")) x = reverse(x, axis);
  if (c.flag("exclusive")) {
    x = slice_axis(pad_axis(x, axis, 1, 0, kind == Reduction::sum ? 0 : 1), axis, 0, x.dim(axis));
  }
  x = scan(kind, x, axis);
  return reshape(c.flag("reverse") ? reverse(x, axis) : x, c[0].shape());
}

/// log(exp(a) + exp(b))
Value log_add_exp(Value a, Value b) {
  const Value greater = maximum(a, b);
  const Value rest = unary(Op::log1p, unary(Op::exp, minimum(a, b) - greater));
  return select(unary(Op::abs, greater) < INFINITY, greater + rest, greater);
}

/// No one shift suits all prefixes, so each step joins two of half the length instead.
Value lower_log_cum_sum_exp(const Call& c) {
  const Value x = widened(c.of_rank_from(0, 1));
  const int64_t axis = c.axis(x.rank(), 0);
  const Values sums = repeat(c.region(), doublings(x.dim(axis)), {x}, [&](const Trip& trip) {
    const Value own = trip.carried[0];
    const Value source = arange(own.graph(), own.dim(axis)) - power_of_two(trip.index);
    const Value both = log_add_exp(own, gather(own, source, axis));
    return Values{select(placed(source < 0, axis, own.rank()), own, both)};
  });
  return cast(sums[0], c[0].dtype());
}

Value negative_log_likelihood(const Call& c, Value log_probabilities) {
  Value labels = cast(c[1], DType::i64);
  Value counts;
  if (c.has_attribute("ignore_index")) {
    counts = ~equals(labels, index_scalar(c.graph(), c.integer("ignore_index")));
    labels = select(counts, labels, 0);
  }
  labels = check_index(labels, log_probabilities.dim(1), Negative::from_end, "a label");
  Value loss = -widened(squeeze(gather_elements(log_probabilities, unsqueeze(labels, 1), 1), 1));
  Value weights = c.has(2) ? widened(gather(c.of_rank(2, 1), labels, 0))
                           : full(c.graph(), loss.dtype(), loss.shape(), 1);
  if (c.has(2)) loss = loss * weights;
  if (counts) {
    loss = select(counts, loss, 0);
    weights = select(counts, weights, 0);
  }
  const std::string reduction = c.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none") loss = reshape(sum(flatten(loss), {0}), {});
  if (reduction == "mean") loss = loss / reshape(sum(flatten(weights), {0}), {});
  return cast(loss, log_probabilities.dtype());
}

Values lower_cross_entropy(const Call& c) {
  const Value log_probabilities = log_softmax(c.of_rank_from(0, 2), 1);
  return {negative_log_likelihood(c, log_probabilities), log_probabilities};
}

}  // namespace

OperatorGroup reduction_operators() {
  std::vector<Operator> rows = {
      {"ArgMax", lower_arg_reduce<Reduction::max>},
      {"ArgMin", lower_arg_reduce<Reduction::min>},
      {"CumProd", lower_scan<Reduction::prod>},
      {"CumSum", lower_scan<Reduction::sum>},
      {"LogCumSumExp", lower_log_cum_sum_exp},
      {"NegativeLogLikelihoodLoss", [](const Call& c) { return negative_log_likelihood(c, c[0]); }},
      {"ReduceL1", lower_reduce<l1_norm>},
      {"ReduceL2", lower_reduce<l2_norm>},
      {"ReduceLogSum", lower_reduce<log_sum>},
      {"ReduceLogSumExp", lower_reduce<log_sum_exp>},
      {"ReduceMax", lower_reduce<plain<Reduction::max>>},
      {"ReduceMean", lower_reduce<mean>, "The mean of no elements is 0."},
      {"ReduceMin", lower_reduce<plain<Reduction::min>>},
      {"ReduceProd", lower_reduce<plain<Reduction::prod>>},
      {"ReduceSum", lower_reduce<sum>},
      {"ReduceSumSquare", lower_reduce<sum_square>},
      {"SoftmaxCrossEntropyLoss", lower_cross_entropy},
  };
  return {"Reductions and losses", "", std::move(rows)};
}

}  // namespace tk
