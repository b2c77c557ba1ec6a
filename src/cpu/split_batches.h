#pragma once

#include <memory>

#include "ir/graph.h"

namespace tk::cpu {

/// Makes a product of each of a few matrices of weights, as a bidirectional layer has. Only a
/// single one is packed ahead of the runs.
std::shared_ptr<const Graph> split_batches(std::shared_ptr<const Graph> graph);

}  // namespace tk::cpu
