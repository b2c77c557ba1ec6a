#pragma once

// What a `plugin` node holds: all that is needed to make the plugin again and to call it.

#include "format/tensor_format.h"
#include "plugins/plugin.h"

namespace tk::api {

/// A tensor as a plugin sees it. The node's own has the `stored_shape` of this.
struct PluginTensor {
  Type type;
  const TensorFormat* format = tensor_formats().data();
};
using PluginTensors = std::vector<PluginTensor>;

Signature signature_of(const PluginTensors& tensors, int inputs);

struct PluginNode {
  PluginId id;
  int generation = 0;
  PluginTensors tensors;  ///< The inputs, then the outputs.
  /// Nothing if the sizes had no bounds, so that the plugin was not configured.
  std::optional<size_t> workspace;
  Abilities abilities;
  Fields fields;

  /// The inputs must be in their types and formats already.
  Values add_to(Graph& graph, const Values& inputs) const;
  /// Fails on attributes that do not fit the node.
  static PluginNode read(const Node& node);
};

}  // namespace tk::api
