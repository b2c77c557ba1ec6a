#pragma once

// ONNX's nodes, described as TensorRT's layers.

#include "api/tensorrt/network.h"

namespace tk::api {

/// `kPLUGIN` if no class of layers describes the node.
nv::LayerType parsed_layer_type(const NetworkNode& node);

struct ParsedSettings {
  NetworkAttributes settings;
  /// How many of the node's inputs the layer takes, if with those and these settings it computes
  /// what the node does.
  std::optional<size_t> inputs;
};
/// Fails if a setting depends on a rank that cannot be inferred.
ParsedSettings parsed_settings(const NetworkAdapter& network, const NetworkNode& node);

}  // namespace tk::api
