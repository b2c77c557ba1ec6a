#pragma once

#include "cuda/driver/gpu.h"
#include "ir/graph.h"

namespace tk::cuda {

/// Restates the primitives that this GPU's kernels would run badly, or not at all, in terms of
/// those that they run well.
std::shared_ptr<Graph> legalize(const Graph& graph, const Gpu& gpu);

}  // namespace tk::cuda
