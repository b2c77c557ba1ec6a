#pragma once

#include "ir/graph.h"

namespace tk {

/// The ends of slices that may lie past their axis, as in `positions[:seq]`. The exact size,
/// `min(seq, 512)`, is hard to prove things about. Most models go on to combine it with `seq`, and
/// so cannot run unless it fits; a second lowering then requires that instead, and gets `seq`.
class ClampedEnds {
 public:
  /// `end` within an axis of `size`.
  Dim clamp(Graph& graph, const Dim& end, const Dim& size);

  /// Notes the ends that the requirements of the finished graph keep within their axes. True if a
  /// lowering that knows them would be simpler.
  bool learn_from(const Graph& graph);

 private:
  struct Clamp {
    Dim end;
    Dim size;
    bool operator==(const Clamp&) const = default;
  };
  std::vector<Clamp> seen_;
  std::vector<Clamp> fitting_;
};

}  // namespace tk
