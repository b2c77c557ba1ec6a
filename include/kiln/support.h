#pragma once

// For a program that divides a model between Tensorkiln and another runtime.

#include <cstddef>
#include <string>
#include <vector>

#include "kiln/kiln.h"

namespace kiln {

struct RefusedNode {
  size_t position = 0;  ///< Among the graph's nodes, of the node or of the one whose body holds it.
  std::string reason;
};

/// All the nodes of an ONNX model whose operators are unknown, or else the first that its
/// attributes or operands rule out. While an input's rank is unknown, it looks at operators alone.
/// It fails for what is no one node's fault. It takes less time than a build, and no device.
KILN_API Result<std::vector<RefusedNode>> find_refused_nodes(const Model& model,
                                                             const Options& options = {});

}  // namespace kiln
