#pragma once

#include "ir/graph.h"

namespace tk {

/// A requirement that ranks rest on. Other requirements go with the nodes that need them, but a
/// rank can become a constant that no node shows the source of. So this one adds a `read_dims` with
/// the attribute "check", which is never removed, and keeps what decides the condition in the
/// graph.
void require_for_rank(Graph& graph, const Dim& holds, std::string message);

}  // namespace tk
