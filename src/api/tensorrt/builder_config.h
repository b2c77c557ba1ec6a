#pragma once

#include <array>
#include <map>

#include "api/tensorrt/optimization_profile.h"
#include "boundary/arguments.h"
#include "boundary/reporter.h"
#include "kiln/trt/builder_config.h"

namespace tk {
class RuntimeCache;
}

namespace tk::api {

constexpr size_t kNoLimit = SIZE_MAX;
constexpr nv::TacticSources kAllSources = (1U << nv::EnumMax<nv::TacticSource>()) - 1;

/// All that an `IBuilderConfig` holds.
struct ConfigSettings {
  nv::BuilderFlags flags = bits(nv::BuilderFlag::kTF32);
  std::vector<std::shared_ptr<const ProfileAdapter>> profiles;
  std::array<size_t, nv::EnumMax<nv::MemoryPoolType>()> pool_limits = {kNoLimit, 0,       0, 0,
                                                                       kNoLimit, kNoLimit};
  nv::TacticSources sources = kAllSources;
  int32_t optimization_level = 3;
  nv::ProfilingVerbosity verbosity = nv::ProfilingVerbosity::kLAYER_NAMES_ONLY;
  nv::IProgressMonitor* monitor = nullptr;
  nv::EngineCapability capability = nv::EngineCapability::kSTANDARD;
  nv::DeviceType device_type = nv::DeviceType::kGPU;
  int32_t dla_core = -1;
  std::map<const nv::ILayer*, nv::DeviceType> layer_device_types;
  nv::RuntimePlatform platform = nv::RuntimePlatform::kSAME_AS_BUILD;
  uint32_t previews = bits(nv::PreviewFeature::kPROFILE_SHARING_0806);
  int32_t max_aux_streams = -1;
  int32_t max_tactics = -1;
  const nv::ITimingCache* timing_cache = nullptr;
  std::shared_ptr<RuntimeCache> timings;  ///< Outlive their handle, should the caller delete that.
  std::vector<std::string> plugin_libraries;
  nv::IInt8Calibrator* calibrator = nullptr;
  std::shared_ptr<const ProfileAdapter> calibration_profile;

  // Hints that mean nothing here.
  nv::QuantizationFlags quantization_flags = 0;
  nv::TilingOptimizationLevel tiling = nv::TilingOptimizationLevel::kNONE;
  int64_t tiling_limit = -1;
  int32_t timing_iterations = 1;
  cudaStream_t profile_stream = nullptr;
  nv::HardwareCompatibilityLevel compatibility = nv::HardwareCompatibilityLevel::kNONE;
  std::vector<nv::ComputeCapability> compute_capabilities;
  std::string build_route;

  size_t& limit(nv::MemoryPoolType pool) {
    return pool_limits[static_cast<size_t>(checked_enum(pool))];
  }
};

nv::IBuilderConfig* new_builder_config(const Reporter& creator);

/// A copy, which other threads' calls do not change.
ConfigSettings settings_of(const nv::IBuilderConfig& config);

}  // namespace tk::api
