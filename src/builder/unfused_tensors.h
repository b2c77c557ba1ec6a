#pragma once

#include "ir/graph.h"

namespace tk {

/// Adds a `debug` node for each top-level tensor at which fusion ends: the result of a heavy
/// primitive, or of the elementwise work after it, where something else reads it.
void mark_unfused_tensors(Graph& graph);

}  // namespace tk
