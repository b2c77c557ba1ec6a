// TensorRT's factories, which learn the caller's family and make objects for it.

#include <cstdio>

#include "api/binary/callers.h"
#include "api/binary/trt_10.h"
#include "api/tensorrt/builder.h"
#include "api/tensorrt/parser.h"
#include "api/tensorrt/parser_refitter.h"
#include "api/tensorrt/refitter.h"
#include "api/tensorrt/runtime.h"

namespace tk::api {
namespace {

void* complain(const char* function, const char* subject, const char* cause) {
  std::fprintf(stderr, "tensorkiln: %s: %s %s\n", function, subject, cause);
  return nullptr;
}

/// What `make` returns, or null.
template <class Make>
void* create(const char* function, void* logger, Family family, const Make& make) {
  if (!logger) return complain(function, "the logger", "is null");
  nv::ILogger& log = is_10(family) ? *trt_10::ours(static_cast<trt_10::ILogger*>(logger))
                                   : *static_cast<nv::ILogger*>(logger);
  const auto made = capture([&]() -> void* { return make(log); });
  if (!made) log.log(nv::ILogger::Severity::kERROR, made.error().what());
  return made ? *made : nullptr;
}

/// The logger of a family that is not served may have any layout, so it is never called.
template <class Make>
void* create(const char* function, void* logger, int32_t version, const void* caller,
             const Make& make) {
  const std::optional<Family> family = family_of_version(version);
  if (!family) return complain(function, "the caller", describe_unserved(version).c_str());
  return create(function, logger, *family, [&](nv::ILogger& log) {
    note_caller(caller, *family);
    return with_slots(make(log), *family);
  });
}

/// A parser's version does not tell the family, but what it fills came from a factory that was
/// told.
template <class Target, class Make>
void* create_for(const char* function, Target* target, const char* what, void* logger,
                 const Make& make) {
  if (!target) return complain(function, what, "is null");
  return create(function, logger, family_of(*target),
                [&](nv::ILogger& log) { return make(*target, log); });
}

}  // namespace
}  // namespace tk::api

using namespace tk::api;

void* createInferBuilder_INTERNAL(void* logger, int32_t version) noexcept {
  return create("createInferBuilder", logger, version, __builtin_return_address(0), new_builder);
}

void* createInferRuntime_INTERNAL(void* logger, int32_t version) noexcept {
  return create("createInferRuntime", logger, version, __builtin_return_address(0), new_runtime);
}

void* createInferRefitter_INTERNAL(void* engine, void* logger, int32_t version) noexcept {
  const auto make = [&](nv::ILogger& log) {
    if (!engine) fail(tk::Fault::invalid_argument, "createInferRefitter: the engine is null");
    return new_refitter(*static_cast<nv::ICudaEngine*>(engine), log);
  };
  return create("createInferRefitter", logger, version, __builtin_return_address(0), make);
}

void* createNvOnnxParser_INTERNAL(void* network, void* logger, int version) noexcept {
  const auto make = [&](nv::INetworkDefinition& target, nv::ILogger& log) -> void* {
    std::unique_ptr<nvonnxparser::IParser> parser(new_parser(target, log, version));
    if (is_10(family_of(target))) return new trt_10::Parser(std::move(parser));
    return parser.release();
  };
  return create_for("createParser", static_cast<nv::INetworkDefinition*>(network), "the network",
                    logger, make);
}

void* createNvOnnxParserRefitter_INTERNAL(void* refitter, void* logger,
                                          int32_t /*version*/) noexcept {
  return create_for("createParserRefitter", static_cast<nv::IRefitter*>(refitter), "the refitter",
                    logger, new_parser_refitter);
}

int getNvOnnxParserVersion() noexcept { return NV_ONNX_PARSER_VERSION; }
