#pragma once

#include <functional>
#include <memory>

#include "runtime/device.h"

namespace tk {

/// The caller's code for one `plugin` node. It runs as a stage whose arena is its workspace, so it
/// is profiled, tuned and captured as any other is.
class PluginModule : public Module {
 public:
  /// One context's own instance, which alone makes programs. This must outlive it.
  virtual std::unique_ptr<Module> attach() const = 0;
};

/// Finds the code for a node, or fails. The node outlives the module.
using PluginLoader = std::function<std::unique_ptr<PluginModule>(const Node& node)>;

}  // namespace tk
