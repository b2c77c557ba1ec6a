#pragma once

#include "format/refit_table.h"
#include "network/network.h"

namespace tk {

/// One set of weights in a network, under the name that a refit knows it by.
struct NetworkWeights {
  NamedWeights description;
  Tensor value;
  /// With the shape of each. Several, if layers were given the same memory under one name.
  std::map<const NetworkTensor*, Ints> tensors;
  bool is_marked = false;   ///< For an individual refit.
  bool is_literal = false;  ///< It is the value of an ONNX `Constant` node.
};

/// In the order of first use, subgraphs and functions included. A name that is taken already gets
/// "#2", "#3" and so on.
std::vector<NetworkWeights> list_weights(const Network& network);

}  // namespace tk
