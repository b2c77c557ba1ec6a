#pragma once

#include "plugins/plugin.h"

namespace tk::api {

/// Makes the node a call of the plugin. `shape_inputs` are the positions of the node's inputs whose
/// values decide sizes, and which the plugin does not get as tensors.
void make_plugin_call(NetworkNode& node, std::unique_ptr<Plugin> plugin, Ints shape_inputs);

}  // namespace tk::api
