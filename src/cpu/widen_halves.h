#pragma once

#include "ir/graph.h"

namespace tk::cpu {

/// The graph with its float16 and bfloat16 contractions and pools spelled in float32 between casts,
/// since only float32 has fast kernels. The casts fuse with their neighbours.
std::shared_ptr<const Graph> widen_halves(std::shared_ptr<const Graph> graph);

}  // namespace tk::cpu
