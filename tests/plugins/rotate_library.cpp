// The operator Turn for both devices, registered as the library is loaded.

#include "scripted_plugin.h"

namespace plugin_test {
namespace {

Script script;

struct GpuCreator : ScriptedCreator {
  GpuCreator() : ScriptedCreator(script, false, "Turn") {}
};
struct HostCreator : ScriptedCreator {
  HostCreator() : ScriptedCreator(script, true, "Turn") {}
};

REGISTER_TENSORRT_PLUGIN(GpuCreator);
REGISTER_TENSORRT_PLUGIN(HostCreator);

}  // namespace

extern "C" TENSORRTAPI void setLoggerFinder(ILoggerFinder* finder) {
  script.on_attach = [logger = finder->findLogger()](IPluginResourceContext&) {
    logger->log(ILogger::Severity::kWARNING, "Turn is attached");
  };
}

}  // namespace plugin_test
