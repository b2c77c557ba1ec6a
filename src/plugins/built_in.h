#pragma once

// The plugins that come with TensorRT and are operators here. Their objects only carry parameters
// to `addPluginV2`, which makes the node that an ONNX model would hold.

#include <optional>

#include "boundary/reporter.h"
#include "kiln/trt/plugin_v2.h"
#include "network/network.h"

namespace tk::api {

bool is_built_in(std::string_view op_type);
bool is_built_in(nv::IPluginCreatorInterface& creator);
/// Nothing for any other plugin.
std::optional<NetworkAttributes> built_in_attributes(const nv::IPluginV2& plugin);

}  // namespace tk::api
