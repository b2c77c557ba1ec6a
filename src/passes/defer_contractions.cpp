// When two branches meet, the one computed first waits in memory. The sums of a quantized
// contraction would wait there in float32, so they are computed last, and the meeting becomes part
// of their epilogue.

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk {
namespace {

/// A scale and a bias.
constexpr size_t kMaxSteps = 2;

/// From `x` back to the quantized contraction that only it reads; empty if there is none.
Values private_epilogue(Value x, const Uses& uses) {
  Values steps;
  for (; steps.size() <= kMaxSteps && uses.count(x) == 1; x = x.input(0)) {
    steps.push_back(x);
    if (is_quantized_contraction(x)) return steps;
    if (!is_binary(x.op()) || !x.input(1).is(Op::constant)) break;
  }
  return {};
}

/// The steps once more, at the end of the new graph. Their first copies are then dead.
Value repeated(const Values& steps, const Rewriter& into) {
  const Origin origin = into.graph().origin();
  Value result = into[steps.back().input(0)];
  for (size_t i = steps.size(); i-- > 0;) {
    into.graph().set_origin(steps[i].node().origin);
    result = with_inputs(steps[i], {result, into[steps[i].input(1)]});
  }
  into.graph().set_origin(origin);
  return result;
}

}  // namespace

std::shared_ptr<Graph> defer_contractions(const Graph& graph) {
  const Uses uses(graph);
  return rewrite_if_needed(graph, [&](const Node& old, Rewriter& into) {
    if (!is_binary(old.op) || old.inputs[1].is(Op::constant)) return Value();
    const Values left = private_epilogue(old.inputs[0], uses);
    const Values right = private_epilogue(old.inputs[1], uses);
    if (left.empty() && right.empty()) return Value();
    Values inputs = into.inputs(old);
    if (!left.empty()) inputs[0] = repeated(left, into);
    if (!right.empty()) inputs[1] = repeated(right, into);
    return with_inputs(old.result(), std::move(inputs));
  });
}

}  // namespace tk
