#pragma once

#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace tk {

/// An input of a graph whose value the host knows, so that it need not be passed on the device.
using KnownInput = std::variant<Tensor, Dims>;
/// By the input's `Value::id()`.
using KnownInputs = std::unordered_map<int, KnownInput>;

/// Sorts the nodes of a graph into rounds: device work, then the host steps that waited for it.
///
/// Everything goes into the earliest round that it can. That makes the fewest rounds, and keeps the
/// work whose sizes follow from the inputs apart from the work whose sizes change with the data.
class Placement {
 public:
  struct Round {
    std::vector<const Node*> device_nodes;
    std::vector<const Node*> host_steps;
  };

  /// `is_bound` tells the symbols that have values on entry.
  Placement(const Graph& graph, const KnownInputs& known, const std::vector<bool>& is_bound);

  const std::vector<Round>& rounds() const { return rounds_; }
  /// The first round whose device work can read the value.
  int round_of(Value value) const { return round_[value.node().id]; }
  /// Constants, and what a few cheap steps make of them, belong to no round. Each stage that needs
  /// one computes it again, so that the device sees weights as weights and can fuse the rest.
  bool is_repeated(Value value) const { return repeat_depth_[value.node().id] > 0; }

 private:
  std::vector<Round> rounds_;
  std::vector<int> round_;
  std::vector<int> repeat_depth_;
};

}  // namespace tk
