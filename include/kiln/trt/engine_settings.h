#pragma once

// Choices that a builder takes and that an engine reports.

#include "kiln/trt/base.h"

namespace nvinfer1 {

enum class EngineCapability : int32_t { kSTANDARD = 0, kSAFETY = 1, kDLA_STANDALONE = 2 };
KILN_ENUM_MAX(EngineCapability, 3)

enum class DeviceType : int32_t { kGPU = 0, kDLA = 1 };
KILN_ENUM_MAX(DeviceType, 2)

enum class HardwareCompatibilityLevel : int32_t {
  kNONE = 0,
  kAMPERE_PLUS = 1,
  kSAME_COMPUTE_CAPABILITY = 2,
};
KILN_ENUM_MAX(HardwareCompatibilityLevel, 3)

enum class ProfilingVerbosity : int32_t { kLAYER_NAMES_ONLY = 0, kNONE = 1, kDETAILED = 2 };
KILN_ENUM_MAX(ProfilingVerbosity, 3)

/// Our own kernels are always a source, whatever the first two say.
enum class TacticSource : int32_t {
  kEDGE_MASK_CONVOLUTIONS = 0,
  kJIT_CONVOLUTIONS = 1,
  kCUBLAS = 2,  ///< This or the next admits cuBLASLt.
  kCUBLAS_LT = 3,
  kCUDNN = 4,
};
KILN_ENUM_MAX(TacticSource, 5)
/// One bit for each `TacticSource`.
using TacticSources = uint32_t;

}  // namespace nvinfer1
