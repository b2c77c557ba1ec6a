#pragma once

#include "ir/graph.h"

namespace tk {

/// A graph in which each long size expression is a symbol of its own. Index arithmetic multiplies
/// sizes together, which would make the long ones unmanageable, and nothing can be proven about
/// them anyway.
class Abbreviated {
 public:
  /// For a graph without host steps.
  explicit Abbreviated(const Graph& graph);

  const Graph& graph() const { return *graph_; }
  /// `bindings` for the original graph, with the new symbols added.
  Bindings extend(Bindings bindings) const;

 private:
  std::shared_ptr<Graph> graph_;
  int first_symbol_;
  Dims meanings_;
};

}  // namespace tk
