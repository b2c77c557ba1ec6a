#pragma once

#include "eval/eval.h"
#include "ir/ops.h"

namespace tk::cuda {

inline Tensor computed(Value value) {
  if (value.is(Op::constant)) return *value.constant();
  std::vector<Tensor> inputs;
  for (const Value input : value.node().inputs) inputs.push_back(computed(input));
  return evaluate(value.node(), inputs);
}

/// Computes an expression of constants now, so that it is a weight like any other.
inline Value folded(Value value) {
  return value.is(Op::constant) ? value : constant(value.graph(), computed(value));
}

/// The same for a sum of weights. None if it is not finite, since the run would take an infinity
/// among its weights as one that the model means.
inline Value folded_sum(Value value) {
  const Value sum = folded(value);
  return is_finite(*sum.constant()) ? sum : Value();
}

}  // namespace tk::cuda
