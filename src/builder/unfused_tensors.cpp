#include "builder/unfused_tensors.h"

#include <algorithm>

#include "base/text.h"
#include "ir/rewrite.h"

namespace tk {

void mark_unfused_tensors(Graph& graph) {
  constexpr int kNone = -1;
  // As in the plan, elementwise work joins the last kernel that it depends on.
  std::vector<int> kernels(graph.nodes().size(), kNone);
  for (const Node* node : graph.nodes()) {
    if (is_source(node->op) || is_movement(node->op)) continue;
    int& kernel = kernels[node->id];
    if (!is_elementwise(node->op)) kernel = node->id;
    for (const Value input : node->inputs) kernel = std::max(kernel, kernels[input.node().id]);
  }

  const Uses uses(graph);
  Values ends;
  for (const Node* node : graph.nodes()) {
    const auto is_outside = [&](const Node* reader) {
      return kernels[reader->id] != kernels[node->id];
    };
    for (const Value value : node->results()) {
      const bool leaves_kernel =
          kernels[node->id] != kNone && std::ranges::any_of(uses.readers(value), is_outside);
      if (leaves_kernel || uses.is_output(value)) ends.push_back(value);
    }
  }
  for (const Value value : ends) {
    const Origin& origin = value.node().origin;
    const std::string name = str("{}#{}", origin.empty() ? "" : origin[0]->name, value.id());
    graph.set_origin(origin);
    graph.add(Op::debug, {value}, {{"name", name}, {"unfused", int64_t{1}}});
  }
}

}  // namespace tk
