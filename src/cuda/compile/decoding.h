#pragma once

// A language model writes one token at a time, against a cache that grows. No shape comes twice,
// and the plan for all sizes is made for many rows. A graph that can run so gets plans of its own
// for one query, in which only the other sizes stay open.

#include "ir/graph.h"

namespace tk::cuda {

/// The symbols to fix for each such plan, the narrowest first: one query in a batch of one, and one
/// query in any batch. Empty if the graph attends to no cache.
std::vector<Bindings> decoding_sizes(const Graph& graph);

}  // namespace tk::cuda
