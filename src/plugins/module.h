#pragma once

#include "plugins/plugin_node.h"
#include "runtime/plugin_module.h"

namespace tk::api {

/// Where an engine's plugins run.
struct PluginSite {
  Device& device;
  /// Does its argument with the device's CUDA context current, as a plugin's own calls need.
  std::function<void(const std::function<void()>&)> enter;
  std::function<nv::IErrorRecorder*()> recorder;  ///< May be empty.
  LibrarySources sources;
};

/// `plugin` is started, and was made from `stored`, which was read from `node`.
std::unique_ptr<PluginModule> make_plugin_module(const Node& node, PluginNode stored,
                                                 std::unique_ptr<Plugin> plugin, PluginSite site);

}  // namespace tk::api
