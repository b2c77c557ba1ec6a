#pragma once

#include <memory>

#include "ir/graph.h"

namespace tk::cuda {

/// Moves rotary embeddings into the epilogue of the one product that gives attention its queries,
/// keys and values. Scores do not depend on the order of a head's features, so the weights are
/// reordered until those that rotate together are neighbours. Null if nothing changes.
std::shared_ptr<Graph> fold_rotations(const Graph& graph);

}  // namespace tk::cuda
