#pragma once

#include "cuda/driver/gpu.h"
#include "ir/graph.h"

namespace tk::cuda {

/// Restates the nodes that no kernel takes as they are, or that tensor cores take better in another
/// form. `tf32` says whether float32 products may use them.
std::shared_ptr<Graph> legalize(const Graph& graph, const Gpu& gpu, bool tf32 = true);

}  // namespace tk::cuda
