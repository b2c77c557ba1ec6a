#pragma once

// Engines and the plugins that they call.

#include "plugins/library.h"
#include "runtime/engine.h"

namespace tk::api {

class Registry;

struct PluginPolicy {
  std::optional<int> ordinal;          ///< That the engine's GPU was opened with.
  bool allows_host_code = false;       ///< Otherwise an engine that carries libraries is refused.
  const Registry* registry = nullptr;  ///< Null is the global one.
  Tempfiles tempfiles;
  std::function<nv::IErrorRecorder*()> recorder;  ///< May be empty.
};

/// Puts the engine on the device. Its plugins come from its own libraries, or else the registry.
std::shared_ptr<Engine> load_engine(EngineFile file, std::shared_ptr<Device> device,
                                    const PluginPolicy& policy = {});

/// For an engine to carry. Their code is not run.
std::vector<PluginLibrary> read_libraries(const std::vector<std::string>& paths);

}  // namespace tk::api
