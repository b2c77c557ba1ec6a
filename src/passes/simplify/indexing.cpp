#include <algorithm>
#include <numeric>

#include "ir/ops.h"
#include "passes/simplify/rules.h"

namespace tk {
namespace {

/// gather(a, start + step * position) = reshape(slice(a)), repeated along the axes of the indices
/// that do not matter.
Value gather_as_view(Value x, Positions& positions) {
  const Value data = x.input(0);
  const Value indices = x.input(1);
  const int64_t axis = x.attributes().integer("axis");
  Dims at = positions.indices(indices.shape());
  std::optional<Dim> index = positions.element(indices, at);
  if (!index) return {};
  if (index->range().high < 0) index = *index + data.dim(axis);
  if (!provably_at_most(0, *index) || !provably_at_most(*index + 1, data.dim(axis))) return {};

  Shape varying = indices.shape();
  Dim start = *index;
  Dim step = 1;
  for (size_t i = 0; i < at.size(); ++i) {
    if (depends_on(*index, at[i])) {
      step = with_index(start, at[i], 1) - with_index(start, at[i], 0);
      start = with_index(start, at[i], 0);
    } else {
      varying[i] = 1;
      at[i] = 0;
    }
  }
  if (!step.is_constant() || *index != start + step * linear_position(at, varying)) return {};

  Shape shape = x.shape();
  std::copy(varying.begin(), varying.end(), shape.begin() + axis);
  const Value part = slice_axis(data, axis, start, product(varying), step.value());
  return expand(reshape(part, std::move(shape)), x.shape());
}

/// gather(a, checked constant) = reshape(slice(a)). The sizes alone decide the check, so it becomes
/// a requirement.
Value checked_gather_as_view(Value x, Positions& positions) {
  const Value check = x.input(1);
  if (!check.is(Op::check_index) || product(check.shape()) != 1) return {};
  const int64_t axis = x.attributes().integer("axis");
  const Dim size = x.input(0).dim(axis);
  const Dims first(check.rank(), 0);
  const std::optional<Dim> index = positions.element(check.input(0), first);
  if (!index || !index->is_constant() || positions.element(check.input(1), first) != size)
    return {};
  const bool is_from_end = index->value() < 0 && check.attributes().flag("from_end");
  const Dim start = is_from_end ? size + *index : *index;
  const Dim is_inside =
      is_from_end ? less_equal(0, start) : less_equal(0, start) * less(start, size);
  // One that always fails is left to the run, since it may lie in a branch that is never taken.
  if (is_inside.range().high <= 0) return {};
  x.graph().require(is_inside, "an index is {}, but its axis has size {}", {*index, size});
  return reshape(slice_axis(x.input(0), axis, start, 1), x.shape());
}

/// Adds the `size` elements of `x` from `start` along `axis` to `parts`. A short concatenation
/// gives its own parts, so that a row of assignments becomes one.
void add_part(Values& parts, Value x, int64_t axis, const Dim& start, const Dim& size) {
  constexpr size_t kFewParts = 64;
  const auto is_fixed = [&](Value part) { return part.dim(axis).is_constant(); };
  if (!x.is(Op::concat) || x.attributes().integer("axis") != axis ||
      x.node().inputs.size() > kFewParts || !start.is_constant() || !size.is_constant() ||
      !std::ranges::all_of(x.node().inputs, is_fixed))
    return parts.push_back(slice_axis(x, axis, start, size));
  Dim offset = 0;
  for (const Value part : x.node().inputs) {
    const Dim first = max(start - offset, 0);
    const Dim count = min(start + size - offset, part.dim(axis)) - first;
    if (count.value() > 0) parts.push_back(slice_axis(part, axis, first, count));
    offset = offset + part.dim(axis);
  }
}

/// `x` with `values` in it, from `start` along `axis`.
Value assigned(Value x, Value values, int64_t axis, const Dim& start) {
  const Dim end = start + values.dim(axis);
  Values parts;
  add_part(parts, x, axis, 0, start);
  parts.push_back(values);
  add_part(parts, x, axis, end, x.dim(axis) - end);
  return concat(std::move(parts), axis);
}

/// The same for every `step`-th place: each takes its turn in a new axis of that size.
Value assigned_in_steps(Value x, Value values, int64_t axis, const Dim& start, int64_t step) {
  const Dim turn = start % step;
  const Dim size = values.dim(axis) * step;
  if (!provably_at_most(start - turn + size, x.dim(axis))) return {};
  const auto in_turns = [&](Value part, int64_t turns) {
    Shape shape = values.shape();
    shape.insert(shape.begin() + axis + 1, turns);
    return reshape(part, std::move(shape));
  };
  const Value old = slice_axis(x, axis, start - turn, size);
  const Value mixed = assigned(in_turns(old, step), in_turns(values, 1), axis + 1, turn);
  return assigned(x, reshape(mixed, old.shape()), axis, start - turn);
}

/// scatter(a, start + step * position, b) = concat(a's start, b, a's rest), which is how PyTorch's
/// `a[..., start:end:step] = b` arrives. Its exporter transposes that axis to the front and back.
Value scatter_as_concat(Value x, Positions& positions) {
  const Value indices = x.input(1);
  if (x.attributes().kind() != Reduction::none || indices.dim(0).range().low < 1) return {};
  const Dims at = positions.indices(indices.shape());
  std::optional<Dim> index = positions.element(indices, at);
  if (!index) return {};
  if (index->range().high < 0) index = *index + x.dim(0);
  const Dim start = with_index(*index, at[0], 0);
  const Dim step = indices.dim(0) == 1 ? 1 : with_index(*index, at[0], 1) - start;
  if (!step.is_constant() || step.value() < 1 || *index != start + step * at[0] ||
      !provably_at_most(0, start) ||
      !provably_at_most(start + step * (indices.dim(0) - 1) + 1, x.dim(0)))
    return {};

  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  for (const Value operand : {x.input(2), x.input(0)}) {
    if (operand.is(Op::transpose)) order = operand.attributes().ints("order");
  }
  const auto restored = [&](Value y) {
    const bool is_undone = y.is(Op::transpose) && y.attributes().ints("order") == order;
    return is_undone ? y.input(0) : transpose(y, inverse_order(order));
  };
  const Value data = restored(x.input(0));
  const Value values = restored(x.input(2));
  const Value result = step == 1 ? assigned(data, values, order[0], start)
                                 : assigned_in_steps(data, values, order[0], start, step.value());
  return result ? transpose(result, order) : Value();
}

/// What has one value at every position is that value: iota >= 0 is true.
Value as_uniform(Value x, Positions& positions) {
  const std::optional<Dim> value = positions.element(x, positions.indices(x.shape()));
  if (!value || !value->is_constant()) return {};
  const Tensor tensor = Tensor::of_integers(x.dtype(), Ints(x.rank(), 1), {value->value()});
  return expand(constant(x.graph(), tensor), x.shape());
}

}  // namespace

Value simplify_positions(Value x, Positions& positions) {
  // A check has a closed form only if it always passes.
  if (x.is(Op::check_index))
    return positions.element(x, positions.indices(x.shape())) ? x.input(0) : Value();
  const bool computes = is_elementwise(x.op()) || x.is(Op::gather) || x.is(Op::scan);
  const bool is_table = x.is(Op::constant) && x.constant()->size() > 1;
  if ((computes || is_table) && !is_float(x.dtype())) {
    if (const Value simpler = as_uniform(x, positions)) return simpler;
  }
  if (x.is(Op::scatter)) return scatter_as_concat(x, positions);
  if (!x.is(Op::gather)) return {};
  const Value view = gather_as_view(x, positions);
  return view ? view : checked_gather_as_view(x, positions);
}

}  // namespace tk
