#include "api/tensorrt/globals.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "api/binary/callers.h"
#include "api/binary/trt_10.h"
#include "plugins/loggers.h"
#include "plugins/registry.h"

namespace tk::api {
namespace {

/// For a binary, the latest release of NVIDIA's that is served.
Globals with_default_version(Family family) {
  if (is_10(family)) return {.major = 10, .minor = 16, .patch = 1};
  if (family == Family::trt_11) return {.major = 11, .minor = 4};
  return {.major = NV_TENSORRT_MAJOR,
          .minor = NV_TENSORRT_MINOR,
          .patch = NV_TENSORRT_PATCH,
          .build = NV_TENSORRT_BUILD};
}

Globals with_reported_version(Family family) {
  const char* const text = std::getenv("KILN_TENSORRT_VERSION");
  if (!text || !*text) return with_default_version(family);
  Globals chosen{};
  int end = 0;
  std::sscanf(text, "%2d.%2d%n.%2d%n.%4d%n", &chosen.major, &chosen.minor, &end, &chosen.patch,
              &end, &chosen.build, &end);
  if (text[end] == '\0' && (chosen.major | chosen.minor | chosen.patch | chosen.build) >= 0)
    return chosen;
  if (static std::atomic<bool> has_warned; !has_warned.exchange(true)) {
    std::fprintf(
        stderr,
        "tensorkiln: ignoring KILN_TENSORRT_VERSION='%s', which is not a version such as 10.10.0\n",
        text);
  }
  return with_default_version(family);
}

}  // namespace

void kiln_tensorrt_globals(const void* caller, Family called, Globals* globals) noexcept {
  const Family family = family_of_caller(caller, called);
  *globals = with_reported_version(family);
  globals->registry = &Registry::global();
  globals->logger = oldest_logger();
  if (!is_10(family)) return;
  globals->registry = reinterpret_cast<nv::IPluginRegistry*>(trt_10::theirs(globals->registry));
  globals->logger = reinterpret_cast<nv::ILogger*>(trt_10::theirs(globals->logger));
}

}  // namespace tk::api
