// TensorRT's C functions that are not told the caller's version. With KILN_FAMILY, this file alone
// is the library that stands in for that family's, and which finds all else in ours.

#include "api/tensorrt/globals.h"
#include "kiln/trt/builder.h"

#ifndef KILN_FAMILY
#define KILN_FAMILY rtx
#endif

#define CALLERS_GLOBALS globals_for(__builtin_return_address(0))

namespace {

tk::api::Globals globals_for(const void* caller) {
  tk::api::Globals globals{};
  tk::api::kiln_tensorrt_globals(caller, tk::api::Family::KILN_FAMILY, &globals);
  return globals;
}

}  // namespace

nvinfer1::IPluginRegistry* getPluginRegistry() noexcept { return CALLERS_GLOBALS.registry; }
nvinfer1::ILogger* getLogger() noexcept { return CALLERS_GLOBALS.logger; }

nvinfer1::IPluginRegistry* getBuilderPluginRegistry(
    nvinfer1::EngineCapability capability) noexcept {
  return capability == nvinfer1::EngineCapability::kSTANDARD ? CALLERS_GLOBALS.registry : nullptr;
}
/// There is no safety runtime, but a binary that names this must load.
extern "C" TENSORRTAPI void* getBuilderSafePluginRegistry(nvinfer1::EngineCapability) noexcept {
  return nullptr;
}

int32_t getInferLibVersion() noexcept {
  const tk::api::Globals globals = CALLERS_GLOBALS;
  return static_cast<int32_t>(NV_TENSORRT_VERSION_INT(globals.major, globals.minor, globals.patch));
}
int32_t getInferLibMajorVersion() noexcept { return CALLERS_GLOBALS.major; }
int32_t getInferLibMinorVersion() noexcept { return CALLERS_GLOBALS.minor; }
int32_t getInferLibPatchVersion() noexcept { return CALLERS_GLOBALS.patch; }
int32_t getInferLibBuildVersion() noexcept { return CALLERS_GLOBALS.build; }
