#include "api/binary/family.h"

#include "base/text.h"

namespace tk::api {
namespace {

struct Releases {
  int major;
  int first_minor;
  int last_minor;
  Family family;
};

// The first that fits counts.
constexpr Releases kServed[] = {{1, 5, 7, Family::rtx},
                                {10, 8, 8, Family::trt_10_8},
                                {10, 0, 16, Family::trt_10},
                                {11, 0, 1, Family::trt_11},
                                {11, 4, 4, Family::trt_11}};

}  // namespace

std::optional<Family> family_of_version(int32_t version) {
  if (version == NV_TENSORRT_VERSION) return Family::rtx;
  const int minor = version / 100 % 100;
  for (const Releases& served : kServed) {
    const bool is_within = minor >= served.first_minor && minor <= served.last_minor;
    if (version / 10000 == served.major && is_within) return served.family;
  }
  return std::nullopt;
}

std::string describe_unserved(int32_t version) {
  // Before TensorRT 10, the major version counted thousands.
  const int unit = version < 10000 ? 1000 : 10000;
  const bool is_rtx = version >= 10000 && version < 100000;
  return str(
      "was compiled for TensorRT{} {}.{}, but binaries are served for TensorRT 10.0 to 10.16, "
      "11.0, 11.1 and 11.4, and for TensorRT-RTX 1.5 to 1.7; recompile it against one of those, or "
      "against "
      "Tensorkiln's headers",
      is_rtx ? "-RTX" : "", version / unit, version % unit / 100);
}

}  // namespace tk::api
