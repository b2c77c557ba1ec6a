#pragma once

#include "network/network.h"

namespace tk {

class ExternalData;

/// Adds an ONNX model to `network`. Weights point into `model`, and keep its owner alive. External
/// data is mapped from `folder`, and is refused if there is none. A file of another known kind is
/// named for what it is. After a failure the network's inputs, nodes and outputs are as they were.
void read_onnx(const Bytes& model, const std::optional<std::string>& folder, Network& network);

/// The same for a mapped file, with external data beside it. Errors name the path.
void read_onnx_file(const std::string& path, Network& network);

/// The same with external data from `external`. `subject` is how an error refers to the model.
void read_onnx(const Bytes& model, ExternalData& external, const std::string& subject,
               Network& network);

}  // namespace tk
