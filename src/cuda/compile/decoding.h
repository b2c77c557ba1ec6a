#pragma once

// A language model writes one token at a time, against a cache that grows. No shape comes twice, so
// its kernels are never specialized, and those for all sizes are made for many rows. A graph that
// can run so gets plans of its own for one query, in which only the other sizes stay open.

#include "cuda/compile/module.h"

namespace tk::cuda {

/// The symbols to fix for each such plan, the narrowest first: one query in a batch of one, and one
/// query in any batch. Empty if the graph attends to no cache.
std::vector<Bindings> decoding_sizes(const Graph& graph);

/// A module that makes each program from the narrowest plan that holds for its sizes.
std::unique_ptr<Module> with_decoding_plans(std::unique_ptr<CudaModule> general);

}  // namespace tk::cuda
