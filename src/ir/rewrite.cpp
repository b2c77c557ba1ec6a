#include "ir/rewrite.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "ir/ops.h"

namespace tk {
namespace {

/// Past this many, more sources tell a reader nothing, and long chains would cost quadratic time.
constexpr size_t kMaxOrigin = 64;

void for_each_symbol(const Dim& dim, const std::function<void(int)>& visit) {
  for_each_variable(dim, [&](const Atom& atom) { visit(atom.id); });
}

/// Which nodes the outputs need, through tensors or through the symbols that host steps bind.
class Liveness {
 public:
  explicit Liveness(const Graph& graph) : live_(graph.nodes().size()) {
    const auto& nodes = graph.nodes();
    const bool has_host_steps = std::any_of(
        nodes.begin(), nodes.end(), [](const Node* node) { return is_host_step(node->op); });
    if (has_host_steps) {
      for (const Node* node : nodes) {
        for_each_dim(*node, [&](const Dim& dim) {
          for_each_symbol(dim, [&](int symbol) { first_use_.emplace(symbol, node); });
        });
      }
      std::erase_if(first_use_, [](const auto& entry) { return !is_host_step(entry.second->op); });
    }
    for (const Value input : graph.inputs()) live_[input.node().id] = true;
    for (const Output& output : graph.outputs()) live_[output.value.node().id] = true;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (has(**node)) mark_needs(**node);
    }
  }

  bool has(const Node& node) const { return live_[node.id]; }
  bool has_all() const { return std::find(live_.begin(), live_.end(), false) == live_.end(); }

  /// False if nothing will bind one of its symbols.
  bool has(const Requirement& requirement) const {
    bool bound = true;
    for_each_symbol(requirement.holds, [&](int symbol) {
      const auto step = first_use_.find(symbol);
      if (step != first_use_.end() && !has(*step->second)) bound = false;
    });
    return bound;
  }

 private:
  void mark_needs(const Node& node) {
    for (const Value input : node.inputs) live_[input.node().id] = true;
    if (first_use_.empty()) return;
    for_each_dim(node, [&](const Dim& dim) {
      for_each_symbol(dim, [&](int symbol) {
        if (const auto step = first_use_.find(symbol); step != first_use_.end()) {
          live_[step->second->id] = true;
        }
      });
    });
  }

  std::vector<bool> live_;
  std::unordered_map<int, const Node*> first_use_;
};

}  // namespace

struct RewriteDriver {
  /// Copies the live part of `graph`. `emit` gives the results of a node in the copy.
  static std::shared_ptr<Graph> copy(const Graph& graph, const Liveness& live,
                                     const std::function<Values(const Node&, Rewriter&)>& emit) {
    Rewriter into(graph);
    Graph& copy = into.graph();
    for (const Requirement& requirement : graph.requirements()) {
      if (!live.has(requirement)) continue;
      copy.set_origin(requirement.origin);
      copy.require(requirement.holds, requirement.message, requirement.values);
    }
    for (const Node* node : graph.nodes()) {
      if (!live.has(*node)) continue;
      copy.set_origin(node->origin);
      const Values results = emit(*node, into);
      std::copy(results.begin(), results.end(), into.values_.begin() + node->first_value);
    }
    for (const Output& output : graph.outputs()) copy.add_output(output.name, into[output.value]);
    copy.set_origin({});
    return into.graph_;
  }

  static Values keep(const Node& old, Rewriter& into) {
    return into.graph().add(old.op, into.inputs(old), old.attributes).results();
  }
};

Uses::Uses(const Graph& graph) : readers_(graph.value_count()), is_output_(graph.value_count()) {
  for (const Node* node : graph.nodes()) {
    for (const Value input : node->inputs) readers_[input.id()].push_back(node);
  }
  for (const Output& output : graph.outputs()) is_output_[output.value.id()] = true;
}

void for_each_dim(const Node& node, const std::function<void(const Dim&)>& visit) {
  for (const Type& type : node.types) {
    for (const Dim& dim : type.shape) visit(dim);
  }
  for (const Attribute& attribute : node.attributes) {
    if (const auto* dims = std::get_if<Dims>(&attribute.data)) {
      for (const Dim& dim : *dims) visit(dim);
    } else if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute.data)) {
      for (const Node* inner : (*graph)->nodes()) for_each_dim(*inner, visit);
      for (const Requirement& requirement : (*graph)->requirements()) visit(requirement.holds);
    }
  }
}

Values Rewriter::inputs(const Node& old) const {
  Values inputs;
  inputs.reserve(old.inputs.size());
  for (const Value input : old.inputs) inputs.push_back((*this)[input]);
  return inputs;
}

void Rewriter::absorb(const Node& old) const {
  Origin origin = graph_->origin();
  for (const auto& source : old.origin) {
    if (origin.size() < kMaxOrigin &&
        std::find(origin.begin(), origin.end(), source) == origin.end()) {
      origin.push_back(source);
    }
  }
  graph_->set_origin(std::move(origin));
}

std::shared_ptr<Graph> rewrite(const Graph& graph, const Rule& rule) {
  const auto apply = [&](const Node& old, Rewriter& into) -> Values {
    const Value replacement =
        old.op != Op::input && old.types.size() == 1 ? rule(old, into) : Value();
    if (!replacement) {
      into.graph().set_origin(old.origin);
      return RewriteDriver::keep(old, into);
    }
    const Type& type = old.types[0];
    KILN_ASSERT(replacement.dtype() == type.dtype &&
                replacement.shape().size() == type.shape.size());
    return {reshape(replacement, type.shape)};
  };
  auto result = RewriteDriver::copy(graph, Liveness(graph), apply);
  const Liveness live(*result);
  return live.has_all() ? result : RewriteDriver::copy(*result, live, RewriteDriver::keep);
}

std::shared_ptr<Graph> map_subgraphs(
    const Graph& graph, const std::function<std::shared_ptr<Graph>(const Graph&)>& transform) {
  return RewriteDriver::copy(graph, Liveness(graph), [&](const Node& old, Rewriter& into) {
    Attributes attributes = old.attributes;
    for (const Attribute& attribute : old.attributes) {
      if (const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute.data)) {
        attributes.set(attribute.name, transform(**inner));
      }
    }
    return into.graph().add(old.op, into.inputs(old), std::move(attributes)).results();
  });
}

}  // namespace tk
