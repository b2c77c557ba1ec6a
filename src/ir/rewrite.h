#pragma once

#include <functional>
#include <span>

#include "ir/graph.h"

namespace tk {

/// The nodes that read each value, once for each time that they do.
class Uses {
 public:
  explicit Uses(const Graph& graph);
  std::span<const Node* const> readers(Value value) const {
    return {readers_.data() + starts_[value.id()], readers_.data() + starts_[value.id() + 1]};
  }
  bool is_output(Value value) const { return is_output_[value.id()]; }
  /// Reads and outputs.
  size_t count(Value value) const { return readers(value).size() + (is_output(value) ? 1 : 0); }

 private:
  std::vector<const Node*> readers_;  ///< Of all values, in the order of their ids.
  std::vector<size_t> starts_;
  std::vector<bool> is_output_;
};

/// Calls `visit` for each expression in the node's attributes and types, subgraphs included.
void for_each_dim(const Node& node, const std::function<void(const Dim&)>& visit);
bool has_symbols(const Node& node);

class GraphCopy;

/// The new graph while `rewrite` makes it. Nothing is copied until a rule first uses this.
class Rewriter {
 public:
  explicit Rewriter(GraphCopy& copy) : copy_(copy) {}

  Graph& graph() const;
  /// What a value of the old graph became.
  Value operator[](Value old) const;
  Values inputs(const Node& old) const;
  /// Adds the sources of an old node to the origin of what the rule adds next.
  void absorb(const Node& old) const;

 private:
  GraphCopy& copy_;
};

/// Gives the value in the new graph that replaces an old node's result, or none to keep the node.
/// It is asked about every node with one result, inputs aside.
using Rule = std::function<Value(const Node& old, Rewriter& into)>;

/// A copy of `graph` with `rule` applied to each node in order, and without what no output needs.
/// Inputs and requirements stay. A replacement keeps the element type, the rank and every size: one
/// that is spelled differently is reshaped. Subgraphs are shared as they are.
std::shared_ptr<Graph> rewrite(const Graph& graph, const Rule& rule);
/// The same, but null where the copy would equal `graph`.
std::shared_ptr<Graph> rewrite_if_needed(const Graph& graph, const Rule& rule);

/// A copy in which `rule` may replace any live node, an input or a host step too, by giving its
/// results. What that leaves unread stays.
std::shared_ptr<Graph> rewrite_nodes(
    const Graph& graph,
    const std::function<std::optional<Values>(const Node& old, const Rewriter& into)>& rule);

/// A copy of `graph` with `transform` applied to the subgraphs of its own nodes. A subgraph for
/// which it gives null stays.
std::shared_ptr<Graph> map_subgraphs(
    const Graph& graph, const std::function<std::shared_ptr<Graph>(const Graph&)>& transform);

}  // namespace tk
