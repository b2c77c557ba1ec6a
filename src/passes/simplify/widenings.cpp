// Half-precision models widen the operands of a norm or of attention, and round the result again.
// Those primitives keep their statistics and scores in float32 whatever their type.

#include <span>

#include "ir/ops.h"
#include "passes/patterns.h"
#include "passes/simplify/rules.h"

namespace tk {

Value simplify_widenings(Value x) {
  if (!x.is(Op::cast) || !is_half(x.dtype())) return {};
  const Value wide = under_views(x.input(0));
  const size_t operands = wide.is(Op::attention) ? 3 : wide.is(Op::normalize) ? 1 : 0;
  if (operands == 0 || wide.dtype() != DType::f32 || keeps_precision(wide.node())) return {};
  Values inputs = wide.node().inputs;
  for (Value& operand : std::span(inputs).first(operands)) {
    const Value widened = under_views(operand);
    if (!widened.is(Op::cast) || widened.input(0).dtype() != x.dtype()) return {};
    operand = with_views(operand, widened.input(0));
  }
  x.graph().set_origin(wide.node().origin);
  return with_views(x.input(0), with_inputs(wide, inputs));
}

}  // namespace tk
