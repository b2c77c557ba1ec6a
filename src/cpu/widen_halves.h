#pragma once

#include "ir/graph.h"

namespace tk::cpu {

/// The graph with its half-precision contractions and pools, and its 8-bit max pools, spelled in
/// float32 between casts, since only float32 has fast kernels. The casts fuse with their
/// neighbours.
std::shared_ptr<const Graph> widen_halves(std::shared_ptr<const Graph> graph);

}  // namespace tk::cpu
