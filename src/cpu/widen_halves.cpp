#include "cpu/widen_halves.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/rewrite.h"
#include "runtime/fault_sites.h"

namespace tk::cpu {
namespace {

bool is_narrow(DType type) { return is_half(type) || type == DType::i8 || type == DType::u8; }

bool needs_widening(const Node* node) {
  if (node->op == Op::pool && node->attributes.kind() == Reduction::max) {
    return is_narrow(node->types[0].dtype);
  }
  // Its kernel widens only the part of a cache that is used.
  if (node->op == Op::attention && lengths_among(node->inputs)) return false;
  return node->op >= Op::matmul && node->op <= Op::attention &&
         std::any_of(node->inputs.begin(), node->inputs.end(),
                     [](Value input) { return is_half(input.dtype()); });
}

}  // namespace

std::shared_ptr<const Graph> widen_halves(std::shared_ptr<const Graph> graph) {
  if (std::none_of(graph->nodes().begin(), graph->nodes().end(), needs_widening)) return graph;
  Values widened(graph->value_count());
  Values sums(graph->value_count());
  return rewrite(*graph, [&](const Node& old, Rewriter& into) {
    // As on a GPU, a cast takes the sums of a contraction that the build lowered as they are.
    if (old.op == Op::cast && old.types[0].dtype == DType::f32 &&
        needs_widening(&old.inputs[0].node()) && overflow_site(old.inputs[0].node()) != 0) {
      return sums[old.inputs[0].id()];
    }
    if (!needs_widening(&old)) return Value();
    Values inputs;
    for (const Value input : old.inputs) {
      Value& wide = widened[input.id()];
      if (!wide) wide = is_narrow(input.dtype()) ? cast(into[input], DType::f32) : into[input];
      inputs.push_back(wide);
    }
    sums[old.first_value] = into.graph().add(old.op, inputs, old.attributes).result();
    return cast(sums[old.first_value], old.types[0].dtype);
  });
}

}  // namespace tk::cpu
