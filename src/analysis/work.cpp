#include "analysis/work.h"

#include <cmath>

#include "passes/quantized.h"
#include "plan/cost.h"

namespace tk::analysis {

void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for (const Node* node : graph.nodes()) {
    visit(*node);
    for (const Attribute& attribute : node->attributes) {
      const auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute.data);
      if (body != nullptr) for_each_node(**body, visit);
    }
  }
}

WorkMeter::WorkMeter(const Graph& graph, const Samples& samples) {
  for (const Sample& sample : samples) sizes_.push_back(sizes_in(graph, sample));
}

double WorkMeter::of(const Node& node) const {
  double work = 0;
  for (const Bindings& sizes : sizes_) work += std::abs(count_flops(node, sizes));
  return work;
}

WorkShares work_shares(const Graph& optimized, const Samples& samples) {
  const WorkMeter meter(optimized, samples);
  double total = 0;
  WorkShares work;
  for_each_node(optimized, [&](const Node& node) {
    const double own = meter.of(node);
    if (own == 0) return;
    total += own;
    if (is_half(node.result().dtype())) work.half += own;
    if (is_quantized_contraction(node.result())) work.quantized += own;
  });
  return total > 0 ? WorkShares{work.half / total, work.quantized / total} : work;
}

}  // namespace tk::analysis
