#pragma once

#include "network/network.h"

namespace tk::api {

class Registry;

struct PluginLookup {
  const Registry* registry = nullptr;  ///< Null is the global one.
  bool overrides = false;              ///< A plugin also replaces a standard operator of its name.
};

/// Makes each ONNX node that names a registered plugin a call of it. It looks at the top-level
/// nodes from `first` on, and inside their bodies and functions.
void resolve_plugins(Network& network, size_t first, const PluginLookup& lookup);

}  // namespace tk::api
