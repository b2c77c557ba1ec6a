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
  if (!x.is(Op::gather)) return {};
  const Value view = gather_as_view(x, positions);
  return view ? view : checked_gather_as_view(x, positions);
}

}  // namespace tk
