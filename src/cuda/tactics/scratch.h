#pragma once

// What the kernels of the primitives other than products and attention ask of a plan.

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

Need general_need(const Node& node, size_t position);
bool takes_epilogue(const Node& node);
Dim scratch_size(const Plan& plan, const Group& group, const Gpu& gpu, const Indexer& indexer);

// The share of each family, beside its tactics.
Dim reduce_scratch(const Node& node, const Gpu& gpu, const Indexer& indexer);
Dim row_scratch(const Plan& plan, const Group& group, const Gpu& gpu, const Indexer& indexer);
Dim depthwise_scratch(const Group& group, const Indexer& indexer);
Dim scan_scratch(const Node& node, const Gpu& gpu, const Indexer& indexer);
Dim sort_scratch(const Node& node, const Gpu& gpu, const Indexer& indexer);
Dim scatter_scratch(const Node& node, const Gpu& gpu, const Indexer& indexer);

}  // namespace tk::cuda
