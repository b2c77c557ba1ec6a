#pragma once

#include "ir/graph.h"

namespace tk {

/// The types of a node's results. Fails on a node that is wrong for all sizes, and adds to the
/// node's graph a requirement for whatever only the sizes can decide.
std::vector<Type> infer_types(const Node& node);

}  // namespace tk
