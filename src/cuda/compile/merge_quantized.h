#pragma once

#include <memory>

#include "ir/graph.h"

namespace tk::cuda {

/// Makes one product of those that multiply one value by weights that are quantized in blocks, as
/// the builder has for plain weights. The weights stay apart, under a concatenation that kernels
/// look through. Null if there are none.
std::shared_ptr<Graph> merge_quantized(const Graph& graph);

}  // namespace tk::cuda
