#pragma once

// Attention for few queries, whose time goes into moving the keys and values.

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

Dim attention_scratch(const Node& attention, const Gpu& gpu, const Indexer& indexer);

/// The ways to share the keys of so many queries a head among blocks, the likeliest first.
Candidates query_splittings(const GroupContext& context, int64_t queries);
/// It takes any layout, and any number of queries.
Candidate block_for_each_query(const GroupContext& context);

}  // namespace tk::cuda
