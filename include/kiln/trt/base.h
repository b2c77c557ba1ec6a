#pragma once

// What all of TensorRT's interfaces stand on. These headers need only C++11.
//
// Compiled programs call by slot number. So a virtual method is never removed or moved, a new one
// goes at the end of a class that has no subclass here, and an enumerator keeps its value.

#include <cstddef>
#include <cstdint>

#include "NvInferVersion.h"

// NVIDIA's Python packages may hold the first of these without the second, which it includes.
#if __has_include(<cuda_runtime_api.h>) && __has_include(<crt/host_defines.h>)
#include <cuda_runtime_api.h>
#else
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
#endif

#define TENSORRTAPI __attribute__((visibility("default")))
#define TRT_DEPRECATED __attribute__((deprecated))
#define TRT_DEPRECATED_BECAUSE(reason) __attribute__((deprecated(reason)))
#define TRT_DEPRECATED_API TRT_DEPRECATED TENSORRTAPI
#define TRT_DEPRECATED_ENUM
#define TRT_NODISCARD __attribute__((warn_unused_result))
#define TRTNOEXCEPT

#define KILN_ENUM_MAX(Enum, value)             \
  template <>                                  \
  constexpr int32_t EnumMax<Enum>() noexcept { \
    return value;                              \
  }

namespace nvinfer1 {

using char_t = char;
using AsciiChar = char;

/// One more than the largest value that TensorRT has in the enum.
template <class Enum>
constexpr int32_t EnumMax() noexcept;

/// The base of the interfaces that the library implements.
class INoCopy {
 public:
  INoCopy(const INoCopy&) = delete;
  INoCopy& operator=(const INoCopy&) = delete;

 protected:
  INoCopy() = default;
  virtual ~INoCopy() = default;

  /// The inline methods of NVIDIA's headers call through the first three, which point at the rest.
  void* mReserved[6] = {};
};

using InterfaceKind = const char*;

class InterfaceInfo {
 public:
  InterfaceKind kind;
  int32_t major;
  int32_t minor;
};

enum class APILanguage : int32_t { kCPP = 0, kPYTHON = 1 };
KILN_ENUM_MAX(APILanguage, 2)

/// The base of the interfaces that the caller implements.
class IVersionedInterface {
 public:
  virtual APILanguage getAPILanguage() const noexcept { return APILanguage::kCPP; }
  virtual InterfaceInfo getInterfaceInfo() const noexcept = 0;
  virtual ~IVersionedInterface() noexcept = default;

 protected:
  IVersionedInterface() = default;
  IVersionedInterface(const IVersionedInterface&) = default;
  IVersionedInterface& operator=(const IVersionedInterface&) = default;
};

}  // namespace nvinfer1

/// `NV_TENSORRT_VERSION` and its parts, as the library was compiled.
extern "C" {
TENSORRTAPI int32_t getInferLibVersion() noexcept;
TENSORRTAPI int32_t getInferLibMajorVersion() noexcept;
TENSORRTAPI int32_t getInferLibMinorVersion() noexcept;
TENSORRTAPI int32_t getInferLibPatchVersion() noexcept;
TENSORRTAPI int32_t getInferLibBuildVersion() noexcept;
}
