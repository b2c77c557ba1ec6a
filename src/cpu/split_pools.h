#pragma once

#include <memory>

#include "ir/graph.h"

namespace tk::cpu {

/// Pools along one axis at a time where windows overlap much, so that a result costs the sum of the
/// window's sides and not their product.
std::shared_ptr<const Graph> split_pools(std::shared_ptr<const Graph> graph);

}  // namespace tk::cpu
