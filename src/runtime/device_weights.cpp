#include "runtime/device_weights.h"

#include <algorithm>

#include "base/error.h"
#include "eval/eval.h"
#include "ir/derivation.h"
#include "ir/ops.h"

namespace tk {
namespace {

bool reads_any(const Derivation& derivation, const std::vector<bool>& sources) {
  if (derivation.source >= 0) return sources[derivation.source];
  return std::ranges::any_of(derivation.operands,
                             [&](const auto& operand) { return reads_any(*operand, sources); });
}

}  // namespace

bool NewConstants::changes(const Tensor& constant) const {
  return constant.derivation() && reads_any(*constant.derivation(), is_changed_);
}

Tensor NewConstants::value_of(const Tensor& constant) const {
  if (!changes(constant)) return constant;
  Graph graph;
  std::vector<Tensor> sources;
  DerivationWriter writer(graph, [&](const Derivation& leaf) {
    return tk::constant(graph, sources.emplace_back(values_[leaf.source]));
  });
  graph.add_output("", writer.write(*constant.derivation()));
  const Tensor value = evaluate(graph, {})[0];
  const auto adds = [](const Node* node) { return node->op == Op::add; };
  if (std::ranges::any_of(graph.nodes(), adds) && !is_finite(value) &&
      std::ranges::all_of(sources, is_finite)) {
    fail(Fault::invalid_argument,
         "the new filters of a convolution overflow {} where taps that meet one pixel are added "
         "up; build the engine again with them",
         value.dtype());
  }
  return value.with_derivation(constant.derivation());
}

}  // namespace tk
