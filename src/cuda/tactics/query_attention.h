#pragma once

// Attention for few queries, whose time goes into moving the keys and values.

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

bool has_one_query(const Node& attention, const Indexer& indexer);
/// With one query for each head, the kernel also extends or updates the cache that it reads, and
/// normalizes the heads of the query and of the new key.
bool attention_takes_prologue(const Node& attention, size_t position, const Prologue& prologue,
                              const Indexer& indexer);
Dim attention_scratch(const Node& attention, const Gpu& gpu, const Indexer& indexer);

/// The ways to share the keys of so many queries a head among blocks, the likeliest first.
Candidates query_splittings(const GroupContext& context, int64_t queries);
/// It takes any layout, and any number of queries.
Candidate block_for_each_query(const GroupContext& context);

}  // namespace tk::cuda
