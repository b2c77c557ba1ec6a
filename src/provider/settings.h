#pragma once

// The provider's options, which ONNX Runtime passes as text. docs/onnxruntime.md lists them.

#include "kiln/kiln.h"
#include "provider/graph.h"

namespace provider {

/// Without a `log_function`, messages go to `logger`.
kiln::Options read_options(const ort::SessionOptions* session, const ort::Logger* logger);

/// With the shape ranges of those inputs only that the nodes read.
kiln::Options options_for(const Nodes& nodes, kiln::Options options);

}  // namespace provider
