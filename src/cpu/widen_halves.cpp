#include "cpu/widen_halves.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk::cpu {
namespace {

bool needs_widening(const Node* node) {
  return node->op >= Op::matmul && node->op <= Op::attention &&
         std::any_of(node->inputs.begin(), node->inputs.end(),
                     [](Value input) { return is_half(input.dtype()); });
}

}  // namespace

std::shared_ptr<const Graph> widen_halves(std::shared_ptr<const Graph> graph) {
  if (std::none_of(graph->nodes().begin(), graph->nodes().end(), needs_widening)) return graph;
  Values widened(graph->value_count());
  return rewrite(*graph, [&](const Node& old, Rewriter& into) {
    if (!needs_widening(&old)) return Value();
    Values inputs;
    for (const Value input : old.inputs) {
      Value& wide = widened[input.id()];
      if (!wide) wide = is_half(input.dtype()) ? cast(into[input], DType::f32) : into[input];
      inputs.push_back(wide);
    }
    return cast(into.graph().add(old.op, inputs, old.attributes).result(), old.types[0].dtype);
  });
}

}  // namespace tk::cpu
