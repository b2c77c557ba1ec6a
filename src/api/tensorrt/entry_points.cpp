// The C functions: all of TensorRT's API that the library exports by name.

#include <cstdio>

#include "api/binary/family.h"
#include "api/tensorrt/builder.h"
#include "api/tensorrt/parser.h"
#include "api/tensorrt/parser_refitter.h"
#include "api/tensorrt/refitter.h"
#include "api/tensorrt/runtime.h"

namespace tk::api {
namespace {

bool is_served(int32_t version) {
  const bool is_rtx_1_5_family =
      version >= NV_TENSORRT_VERSION_INT(1, 5, 0) && version < NV_TENSORRT_VERSION_INT(1, 7, 0);
  return is_rtx_1_5_family || version == NV_TENSORRT_VERSION;
}

/// What `make` returns, or null. Another family's logger has another layout, so it is never called.
template <class Make>
void* create(const char* function, void* logger, int32_t version, bool served, const Make& make) {
  if (!served) {
    std::fprintf(stderr,
                 "tensorkiln: %s: the caller was compiled for interface version %d, which is not "
                 "served; recompile it against Tensorkiln's headers\n",
                 function, version);
    return nullptr;
  }
  if (!logger) {
    std::fprintf(stderr, "tensorkiln: %s: the logger is null\n", function);
    return nullptr;
  }
  nv::ILogger& log = *static_cast<nv::ILogger*>(logger);
  const auto made = capture([&] { return make(log); });
  if (!made) log.log(nv::ILogger::Severity::kERROR, made.error().what());
  if (!made) return nullptr;
  if constexpr (std::is_convertible_v<decltype(*made), const nv::INoCopy*>) with_slots(*made);
  return *made;
}

}  // namespace
}  // namespace tk::api

using namespace tk::api;

void* createInferBuilder_INTERNAL(void* logger, int32_t version) noexcept {
  return create("createInferBuilder", logger, version, is_served(version), new_builder);
}

void* createInferRuntime_INTERNAL(void* logger, int32_t version) noexcept {
  return create("createInferRuntime", logger, version, is_served(version), new_runtime);
}

void* createNvOnnxParser_INTERNAL(void* network, void* logger, int version) noexcept {
  // The network came from a builder, which has already judged the caller's family.
  return create("createParser", logger, version, true, [&](nv::ILogger& log) {
    if (!network) fail(tk::Fault::invalid_argument, "createParser: the network is null");
    return new_parser(*static_cast<nv::INetworkDefinition*>(network), log);
  });
}

void* createInferRefitter_INTERNAL(void* engine, void* logger, int32_t version) noexcept {
  return create("createInferRefitter", logger, version, is_served(version), [&](nv::ILogger& log) {
    if (!engine) fail(tk::Fault::invalid_argument, "createInferRefitter: the engine is null");
    return new_refitter(*static_cast<nv::ICudaEngine*>(engine), log);
  });
}

void* createNvOnnxParserRefitter_INTERNAL(void* refitter, void* logger, int32_t version) noexcept {
  return create("createParserRefitter", logger, version, true, [&](nv::ILogger& log) {
    if (!refitter) fail(tk::Fault::invalid_argument, "createParserRefitter: the refitter is null");
    return new_parser_refitter(*static_cast<nv::IRefitter*>(refitter), log);
  });
}

int getNvOnnxParserVersion() noexcept { return NV_ONNX_PARSER_VERSION; }
int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }
