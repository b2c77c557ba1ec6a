#pragma once

// What a model computes, apart from the values of its weights, so that a refit can tell a
// retrained export from another network.

#include <vector>

#include "network/network.h"

namespace tk {

/// A node, or an output of the model or of a function, as a digest of it and of all that it reads.
/// Operators, their versions, attributes and connections count, and the names of inputs, outputs
/// and weights. The names and the order of nodes do not. Engine files store the digests.
struct NetworkPart {
  uint64_t digest = 0;
  const NetworkNode* node = nullptr;  ///< Null for an output.
  std::string output;
};

/// Those that the outputs need, each after the ones that it reads.
std::vector<NetworkPart> list_parts(const Network& network);

/// The digests of those parts, sorted and each once.
std::vector<uint64_t> structure_of(const Network& network);

}  // namespace tk
