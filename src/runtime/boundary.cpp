#include "runtime/boundary.h"

#include <algorithm>

#include "base/text.h"
#include "ir/ops.h"

namespace tk {
namespace {

Origin origin_of(const Port& port) {
  if (port.format.is_linear()) return {};
  const std::string name =
      str("{} {} k{}", port.name, port.is_input ? "from" : "to", port.format.name);
  return {std::make_shared<Source>(Source{name, "Reformat"})};
}

}  // namespace

std::shared_ptr<const Graph> adapt_boundary(const std::shared_ptr<const Graph>& graph,
                                            std::span<const Port> ports) {
  const auto is_plain = [](const Port& port) { return port.format.is_linear() && !port.values; };
  if (std::ranges::all_of(ports, is_plain)) return graph;

  const std::shared_ptr<Graph> adapted = graph->relative();
  for (const Requirement& requirement : graph->requirements()) {
    adapted->set_origin(requirement.origin);
    adapted->require(requirement.holds, requirement.message, requirement.values);
  }
  auto port = ports.begin();
  Values copies;
  for (const Node* node : graph->nodes()) {
    adapted->set_origin(node->origin);
    if (node->op == Op::input) {
      const Type stored{port->type.dtype, stored_shape(port->format, port->type.shape)};
      const Value input = adapted->add_input(port->name, stored);
      adapted->set_origin(origin_of(*port));
      copies.push_back(from_stored(input, port->format, port->type.shape));
      ++port;
      continue;
    }
    Values inputs;
    for (const Value input : node->inputs) inputs.push_back(copies[input.id()]);
    const Values results = adapted->add(node->op, std::move(inputs), node->attributes).results();
    copies.insert(copies.end(), results.begin(), results.end());
  }
  for (const Output& output : graph->outputs()) {
    adapted->set_origin(origin_of(*port));
    adapted->add_output(output.name,
                        port->values ? constant(*adapted, Tensor(DType::i64, {0}))
                                     : to_stored(copies[output.value.id()], port->format),
                        output.rank);
    ++port;
  }
  return adapted;
}

}  // namespace tk
