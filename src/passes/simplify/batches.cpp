// Models merge batch entries and heads into one axis, since `bmm` takes only one. No stride steps
// through both, so each operand would be copied, and a mask repeated for each head. A product here
// has any number of batch axes, and takes the two apart again.

#include <algorithm>

#include "ir/ops.h"
#include "passes/patterns.h"
#include "passes/simplify/rules.h"

namespace tk {
namespace {

/// The size of the last part that went into `axis` of a reshape. 1 unless it is constant.
int64_t innermost_part(Value reshaped, int64_t axis) {
  const Shape& from = reshaped.input(0).shape();
  const Shape& to = reshaped.shape();
  const std::vector<AxisGroup> groups = axis_groups(from, to);
  const AxisGroup group = *std::ranges::upper_bound(groups, axis, {}, &AxisGroup::to_end);
  const Dim pitch = product(Shape(to.begin() + axis + 1, to.begin() + group.to_end));
  if (!pitch.is_constant() || pitch == 0) return 1;
  Dim part = 1;
  for (int64_t i = group.from_end; i-- > group.from_begin;) {
    part = part * from[i];
    if (!part.is_constant()) break;
    if (part.value() > pitch.value()) return part % pitch == 0 ? (part / pitch).value() : 1;
  }
  return 1;
}

/// How many heads `axis` of `x` holds for each batch entry. 1 if nothing shows that it was merged.
int64_t merged_heads(Value x, int64_t axis, int steps = 4) {
  if (steps == 0) return 1;
  if (x.is(Op::transpose))
    return merged_heads(x.input(0), x.attributes().ints("order")[axis], steps - 1);
  if (x.is(Op::mul) && x.input(0).shape() == x.shape())
    return merged_heads(x.input(0), axis, steps - 1);
  const int64_t heads = x.is(Op::reshape) ? innermost_part(x, axis) : 1;
  return x.dim(axis) != heads && x.dim(axis) % heads == 0 ? heads : 1;
}

}  // namespace

Value simplify_batches(Value x) {
  if (!x.is(Op::matmul) || x.rank() != 3 || x.input(0).dim(0) != x.input(1).dim(0)) return {};
  for (const Value operand : x.node().inputs) {
    const int64_t heads = merged_heads(operand, 0);
    if (heads == 1) continue;
    const auto apart = [&](Value y) {
      return reshape(y, {y.dim(0) / heads, heads, y.dim(1), y.dim(2)});
    };
    return with_inputs(x, {apart(x.input(0)), apart(x.input(1))});
  }
  return {};
}

}  // namespace tk
