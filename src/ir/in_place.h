#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace tk {

/// For each output, the input that it may be given the memory of, at sizes at which the two have
/// one shape: that of an `update`, if nothing else reads it.
std::vector<std::optional<size_t>> updated_inputs(const Graph& graph);

}  // namespace tk
