#pragma once

// How tensors are described.

#include "kiln/trt/base.h"

namespace nvinfer1 {

enum class DataType : int32_t {
  kFLOAT = 0,
  kHALF = 1,
  kINT8 = 2,
  kINT32 = 3,
  kBOOL = 4,
  kUINT8 = 5,
  kFP8 = 6,  ///< E4M3FN.
  kBF16 = 7,
  kINT64 = 8,
  kINT4 = 9,
  kFP4 = 10,
  kE8M0 = 11,

  // The types of ONNX that TensorRT lacks.
  kDOUBLE = 64,
  kINT16 = 65,
  kUINT16 = 66,
  kUINT32 = 67,
  kUINT64 = 68,
  kUINT4 = 69,
  kINT2 = 70,
  kUINT2 = 71,
  kFP8_E4M3FNUZ = 72,
  kFP8_E5M2 = 73,
  kFP8_E5M2FNUZ = 74,
};
KILN_ENUM_MAX(DataType, 12)

/// A shape. A size of -1 is dynamic or not yet known, and an `nbDims` of -1 is an error.
class Dims64 {
 public:
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int64_t d[MAX_DIMS];
};
using Dims = Dims64;

enum class TensorIOMode : int32_t { kNONE = 0, kINPUT = 1, kOUTPUT = 2 };
KILN_ENUM_MAX(TensorIOMode, 3)

enum class TensorLocation : int32_t { kDEVICE = 0, kHOST = 1 };
KILN_ENUM_MAX(TensorLocation, 2)

enum class TensorFormat : int32_t {
  kLINEAR = 0,  ///< Dense and row-major.
  kCHW2 = 1,
  kHWC8 = 2,
  kCHW4 = 3,
  kCHW16 = 4,
  kCHW32 = 5,
  kDHWC8 = 6,
  kCDHW32 = 7,
  kHWC = 8,
  kDLA_LINEAR = 9,
  kDLA_HWC4 = 10,
  kHWC16 = 11,
  kDHWC = 12,
};
KILN_ENUM_MAX(TensorFormat, 13)
/// One bit for each `TensorFormat`.
using TensorFormats = uint32_t;

enum class OptProfileSelector : int32_t { kMIN = 0, kOPT = 1, kMAX = 2 };
KILN_ENUM_MAX(OptProfileSelector, 3)

/// `count` elements in memory that stays the caller's.
class Weights {
 public:
  DataType type;
  const void* values;
  int64_t count;
};

enum class WeightsRole : int32_t {
  kKERNEL = 0,
  kBIAS = 1,
  kSHIFT = 2,
  kSCALE = 3,
  kCONSTANT = 4,
  kANY = 5,
};
KILN_ENUM_MAX(WeightsRole, 6)

}  // namespace nvinfer1
