#pragma once

#include <vector>

#include "ir/graph.h"

namespace tk {

/// The large constants that are only gathered from, such as a language model's embedding. A run
/// reads a few of their rows, so they need not be in memory.
std::vector<Bytes> lookup_tables(const Graph& graph);

}  // namespace tk
