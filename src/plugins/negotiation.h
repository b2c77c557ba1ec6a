#pragma once

#include "plugins/plugin_node.h"

namespace tk::api {

/// Types and formats that the plugin supports, as near to the declared ones as can be: another
/// format costs only time, so it comes before another type. Fails if there are none.
PluginTensors negotiate(Plugin& plugin, const PluginTensors& declared, int inputs);

/// What the plugin gives for the first `inputs` of these tensors.
std::vector<DType> output_dtypes(const Plugin& plugin, const PluginTensors& tensors, int inputs);

}  // namespace tk::api
