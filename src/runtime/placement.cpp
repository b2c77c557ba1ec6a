#include "runtime/placement.h"

#include <algorithm>

#include "format/ports.h"
#include "ir/rewrite.h"

namespace tk {
namespace {

/// Enough to dequantize and transpose a weight. Without a limit, every stage could repeat a chain
/// as long as the graph.
constexpr int kMaxRepeatDepth = 8;

/// The length of the longest chain from a source to the node, or 0 if it is not to be repeated.
int repeat_depth(const Node& node, const std::vector<int>& depths) {
  if (!is_source(node.op) && !is_elementwise(node.op) && !is_movement(node.op)) return 0;
  int depth = 0;
  for (const Value input : node.inputs) {
    if (depths[input.node().id] == 0) return 0;
    depth = std::max(depth, depths[input.node().id]);
  }
  return depth < kMaxRepeatDepth ? depth + 1 : 0;
}

Dims may_bind(const Node& step) {
  if (step.op == Op::plugin || step.op == Op::debug) return {};
  return step.attributes.dims(step.op == Op::read_dims ? "symbols" : "shapes");
}

}  // namespace

Placement::Placement(const Graph& graph, const KnownInputs& known,
                     const std::vector<bool>& is_bound)
    : rounds_(1), round_(graph.nodes().size()), repeat_depth_(graph.nodes().size()) {
  std::unordered_map<int, int> symbol_rounds;
  for (const Node* node : graph.nodes()) {
    if (node->op == Op::input) {
      repeat_depth_[node->id] = known.contains(node->first_value) ? 1 : 0;
      continue;
    }
    if (node->op == Op::draw) continue;  // It is there on entry, as an input is.
    if (const Value input = input_read_by(*node)) {
      const auto found = known.find(input.id());
      if (found != known.end() && std::holds_alternative<Dims>(found->second)) continue;
    }

    int round = 0;
    for (const Value input : node->inputs) round = std::max(round, round_of(input));
    if (!symbol_rounds.empty()) {
      for_each_dim(*node, [&](const Dim& dim) {
        for_each_variable(dim, [&](const Atom& symbol) {
          const auto found = symbol_rounds.find(symbol.id);
          if (found != symbol_rounds.end()) round = std::max(round, found->second);
        });
      });
    }

    if (is_host_step(node->op)) {
      rounds_[round++].host_steps.push_back(node);
      if (round == std::ssize(rounds_)) rounds_.emplace_back();
      for (const Dim& dim : may_bind(*node)) {
        const auto symbol = dim.symbol_id();
        if (symbol && !is_bound[*symbol]) symbol_rounds.try_emplace(*symbol, round);
      }
    } else {
      repeat_depth_[node->id] = repeat_depth(*node, repeat_depth_);
      if (repeat_depth_[node->id] == 0) rounds_[round].device_nodes.push_back(node);
    }
    round_[node->id] = round;
  }
}

}  // namespace tk
