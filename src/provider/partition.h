#pragma once

#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "provider/added_weights.h"

namespace provider {

struct Declined {
  const ort::Node* node = nullptr;
  std::string reason;
};

struct Partition {
  /// Each becomes an engine. No path from a group leads back into it through other nodes.
  std::vector<Nodes> groups;
  std::vector<Declined> declined;  ///< Without those that a provider has already.
};

/// Takes all the nodes that Tensorkiln can run, in as few groups as the others allow.
Partition partition(const ort::Graph* graph, const kiln::Options& options, AddedWeights& added);

}  // namespace provider
