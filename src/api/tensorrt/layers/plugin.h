#pragma once

#include "boundary/reporter.h"
#include "kiln/trt/plugin_layers.h"

namespace tk::api {

class NetworkAdapter;

/// `INetworkDefinition::addPluginV2` and `addPluginV3`. Null, with the cause reported, on failure.
nv::IPluginV2Layer* add_plugin(NetworkAdapter& network, nv::ITensor* const* inputs, int32_t count,
                               nv::IPluginV2& plugin) noexcept;
nv::IPluginV3Layer* add_plugin(NetworkAdapter& network, nv::ITensor* const* inputs, int32_t count,
                               nv::ITensor* const* shape_inputs, int32_t shape_count,
                               nv::IPluginV3& plugin) noexcept;

}  // namespace tk::api
