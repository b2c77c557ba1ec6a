#include "runtime/device_weights.h"

#include <algorithm>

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
  DerivationWriter writer(
      graph, [&](const Derivation& leaf) { return tk::constant(graph, values_[leaf.source]); });
  graph.add_output("", writer.write(*constant.derivation()));
  return evaluate(graph, {})[0].with_derivation(constant.derivation());
}

}  // namespace tk
