#pragma once

// Exporters give one name to axes that need not be equal, and ONNX Runtime lets them differ. Equal
// sizes make simpler kernels, though. So the model is first lowered with a symbol for each axis,
// and axes of one name stay one size where what it then requires of them follows from that.

#include <map>

#include "ir/graph.h"
#include "network/network.h"

namespace tk {

/// By input and axis, the name to use instead of the model's. Axes that share one are equal.
using AxisNames = std::map<std::pair<const NetworkTensor*, size_t>, std::string>;

/// A name of its own for each axis whose equality with its namesakes is in doubt.
AxisNames doubtful_axes(const Network& network);

/// The names of the axes that stay apart, given the graph that was lowered with `doubtful_axes`.
AxisNames untied_axes(const Network& network, const Graph& graph);

}  // namespace tk
