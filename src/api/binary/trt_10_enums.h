#pragma once

// The enums that TensorRT 10 numbers otherwise than our headers do.

#include <array>

#include "boundary/arguments.h"
#include "kiln/trt/builder_config.h"

namespace tk::api::trt_10 {

template <class Enum, size_t kCount>
struct Numbering {
  std::array<Enum, kCount> by_number;

  /// What TensorRT 10 lacks becomes a value that we lack too, for the method to refuse.
  constexpr Enum ours(int32_t number) const {
    return static_cast<size_t>(number) < kCount ? by_number[number] : Enum{-1};
  }
  constexpr uint32_t our_mask(uint32_t theirs) const {
    uint32_t mask = 0;
    for (size_t i = 0; i < kCount; ++i) mask |= (theirs >> i & 1) ? bits(by_number[i]) : 0;
    return mask;
  }
  constexpr uint32_t their_mask(uint32_t ours) const {
    uint32_t mask = 0;
    for (size_t i = 0; i < kCount; ++i) mask |= (ours & bits(by_number[i])) ? 1U << i : 0;
    return mask;
  }
};

template <class Enum, class... Rest>
constexpr auto in_order(Enum first, Rest... rest) {
  return Numbering<Enum, 1 + sizeof...(rest)>{{first, rest...}};
}

inline constexpr auto kFlags = [] {
  using enum nv::BuilderFlag;
  return in_order(kFP16, kINT8, kDEBUG, kGPU_FALLBACK, kREFIT, kDISABLE_TIMING_CACHE, kTF32,
                  kSPARSE_WEIGHTS, kSAFETY_SCOPE, kOBEY_PRECISION_CONSTRAINTS,
                  kPREFER_PRECISION_CONSTRAINTS, kDIRECT_IO, kREJECT_EMPTY_ALGORITHMS,
                  kVERSION_COMPATIBLE, kEXCLUDE_LEAN_RUNTIME, kFP8, kERROR_ON_TIMING_CACHE_MISS,
                  kBF16, kDISABLE_COMPILATION_CACHE, kSTRIP_PLAN, kREFIT_IDENTICAL,
                  kWEIGHT_STREAMING, kINT4, kREFIT_INDIVIDUAL, kSTRICT_NANS, kMONITOR_MEMORY, kFP4,
                  kEDITABLE_TIMING_CACHE, kDISTRIBUTIVE_INDEPENDENCE);
}();

inline constexpr auto kSources = [] {
  using enum nv::TacticSource;
  return in_order(kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS);
}();

inline constexpr auto kPreviews = [] {
  using enum nv::PreviewFeature;
  return in_order(kPROFILE_SHARING_0806, kALIASED_PLUGIN_IO_10_03, kRUNTIME_ACTIVATION_RESIZE_10_10,
                  kMULTIDEVICE_RUNTIME_10_16);
}();

}  // namespace tk::api::trt_10
