#pragma once

// Serves programs that were compiled against NVIDIA's headers. An inline method there reads a
// pointer from the object, and makes a virtual call through it. So each object that such a program
// gets has those pointers aimed at tables of thunks, in the order that its headers expect.

#include <optional>
#include <string>

#include "kiln/trt/base.h"

namespace tk::api {

/// Releases of NVIDIA's headers that agree on every slot that they share.
enum class Family : uint8_t {
  rtx,  ///< TensorRT-RTX 1.5 to 1.7. What is called without a table is as in our own headers.
  trt_10,
  trt_10_8,  ///< It alone has `addCumulative` in the middle of the network's table.
  trt_11,
};
constexpr int kFamilyCount = 4;

/// Whether its loggers, profilers, parsers and registries are those of `trt_10.h`.
constexpr bool is_10(Family family) {
  return family == Family::trt_10 || family == Family::trt_10_8;
}

/// By `NV_TENSORRT_VERSION`. A release whose headers the tables were not checked against has none.
std::optional<Family> family_of_version(int32_t version);
/// Why code of that version is refused, and what to do. It follows a subject such as "the caller".
std::string describe_unserved(int32_t version);

/// Gives the object every table that is for it, unless it has them. Ignores null.
void attach_slots(const nvinfer1::INoCopy* object, Family family) noexcept;
/// Of the tables that the object has. One without any is known only through our own headers.
Family family_of(const nvinfer1::INoCopy& object) noexcept;

/// For an object that leaves the library other than through a table, which attaches them itself.
template <class Object>
Object* with_slots(Object* object, Family family) noexcept {
  attach_slots(object, family);
  return object;
}

}  // namespace tk::api
