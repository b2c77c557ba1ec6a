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
  return x.is(Op::gather) ? gather_as_view(x, positions) : Value();
}

}  // namespace tk
