#pragma once

// The arithmetic of matrix products, convolutions and attention.

#include "analysis/runs.h"

namespace tk::analysis {

constexpr bool is_contraction(Op op) {
  return op == Op::matmul || op == Op::conv || op == Op::conv_transpose || op == Op::attention;
}

/// Calls `visit` for each node in order, and for those of its subgraphs after it.
void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit);

/// Counts work at the sizes of some samples.
class WorkMeter {
 public:
  /// It then serves every graph that shares this one's symbols.
  WorkMeter(const Graph& graph, const Samples& samples);
  /// 0 unless the node is a contraction.
  double of(const Node& node) const;

 private:
  std::vector<Bindings> sizes_;
};

/// Fractions of the whole. Each side of a branch counts once, as does a loop's body.
struct WorkShares {
  double half = 0;
  double quantized = 0;
};
WorkShares work_shares(const Graph& optimized, const Samples& samples);

}  // namespace tk::analysis
