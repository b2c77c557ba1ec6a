#include <algorithm>

#include "ir/ops.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace tk {
namespace {

/// The inputs that a node hands to its subgraphs unchanged. They are the last of both.
std::span<const Value> arguments_of(const Node& node) {
  if (node.op == Op::branch) return std::span(node.inputs).subspan(1);
  if (node.op == Op::loop)
    return std::span(node.inputs).subspan(2 + node.attributes.integer("carried"));
  return {};
}

bool is_constant(Value value) { return value.is(Op::constant); }

bool takes_constant(const Node* node) {
  return std::ranges::any_of(arguments_of(*node), is_constant);
}

std::shared_ptr<Graph> with_constants(const Graph& inner, std::span<const Value> arguments) {
  const std::span inputs = std::span(inner.inputs()).last(arguments.size());
  auto next = inputs.begin();
  return rewrite_nodes(inner, [&](const Node& old, const Rewriter& into) -> std::optional<Values> {
    if (next == inputs.end() || &next->node() != &old) return std::nullopt;
    const Tensor* tensor = arguments[next++ - inputs.begin()].constant();
    if (tensor == nullptr) return std::nullopt;
    return Values{constant(into.graph(), *tensor)};
  });
}

}  // namespace

std::shared_ptr<Graph> sink_constants(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), takes_constant)) return nullptr;
  const auto sunk =
      rewrite_nodes(graph, [](const Node& old, const Rewriter& into) -> std::optional<Values> {
        if (!takes_constant(&old)) return std::nullopt;
        const std::span<const Value> arguments = arguments_of(old);
        Attributes attributes = old.attributes;
        for (const auto& [name, data] : old.attributes) {
          if (const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&data))
            attributes.set(name, with_constants(**inner, arguments));
        }
        Values inputs = into.inputs(old);
        inputs.erase(
            std::remove_if(inputs.end() - std::ssize(arguments), inputs.end(), is_constant),
            inputs.end());
        return into.graph().add(old.op, std::move(inputs), std::move(attributes)).results();
      });
  return rewrite(*sunk, [](const Node&, Rewriter&) { return Value(); });
}

}  // namespace tk
