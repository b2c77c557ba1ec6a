#pragma once

// What the kernels of the primitives other than products and attention ask of a plan.

#include "cuda/tactics/tactic.h"

namespace tk::cuda {

Need general_need(const Node& node, size_t position);
bool takes_epilogue(const Node& node);
Dim scratch_size(const Plan& plan, const Group& group, const Gpu& gpu, const Indexer& indexer);

}  // namespace tk::cuda
