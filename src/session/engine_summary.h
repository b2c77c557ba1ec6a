#pragma once

// What both public APIs say about an engine's tensors and layers.

#include <string>
#include <vector>

#include "kiln/describe.h"
#include "runtime/engine.h"

namespace tk::api {

/// -1 for each size that is not a constant.
Ints static_sizes(const Shape& shape);
/// -1 for each entry that is no bound.
Ints public_bounds(Ints bounds);

/// The names of the model's nodes that a layer computes, each once. A node without a name goes by
/// its operator.
std::vector<std::string> node_names(const Layer& layer);
kiln::LayerInfo info_of(const Layer& layer);

/// The quoted names of the inputs or of the outputs, for messages.
std::string list_ports(const Engine& engine, bool inputs);

}  // namespace tk::api
