#include "api/tensorrt/build_request.h"

#include <algorithm>

#include "api/tensorrt/builder_config.h"

namespace tk::api {
namespace {

using nv::BuilderFlag;

/// A flag that promises something we do not deliver.
struct UnmetFlag {
  BuilderFlag flag;
  const char* name;
  bool refuse;  ///< Otherwise the engine still serves its purpose, and a warning will do.
  const char* reason;
};

constexpr const char* kNoCalibration = "only a model's own Q/DQ nodes quantize it";
constexpr auto kUnmetFlags = std::to_array<UnmetFlag>({
    {BuilderFlag::kSAFETY_SCOPE, "kSAFETY_SCOPE", true, "there is no safety runtime"},
    {BuilderFlag::kINT4, "kINT4", false, kNoCalibration},
    {BuilderFlag::kFP8, "kFP8", false, kNoCalibration},
    {BuilderFlag::kFP4, "kFP4", false, kNoCalibration},
    {BuilderFlag::kSTRICT_NANS, "kSTRICT_NANS", false, "it changes no rewrite and no kernel"},
    {BuilderFlag::kDISTRIBUTIVE_INDEPENDENCE, "kDISTRIBUTIVE_INDEPENDENCE", false,
     "it changes no kernel"},
});

void check_support(ConfigSettings& settings, const Log& log) {
  const auto is_on_dla = [](const auto& entry) { return entry.second == nv::DeviceType::kDLA; };
  if (settings.device_type == nv::DeviceType::kDLA || settings.dla_core >= 0 ||
      std::ranges::any_of(settings.layer_device_types, is_on_dla) ||
      settings.capability == nv::EngineCapability::kDLA_STANDALONE) {
    fail(Fault::unsupported, "the config asks for DLA, and there is none; build for the GPU");
  }
  if (settings.capability == nv::EngineCapability::kSAFETY) {
    fail(Fault::unsupported, "there is no safety runtime; use EngineCapability::kSTANDARD");
  }
  if (settings.platform != nv::RuntimePlatform::kSAME_AS_BUILD) {
    fail(Fault::unsupported,
         "Tensorkiln does not run on Windows; use RuntimePlatform::kSAME_AS_BUILD");
  }
  if (settings.previews & bits(nv::PreviewFeature::kMULTIDEVICE_RUNTIME_10_16)) {
    fail(Fault::unsupported, "an engine runs on one GPU; turn off kMULTIDEVICE_RUNTIME_10_16");
  }
  for (const auto& [flag, name, refuse, reason] : kUnmetFlags) {
    if (!(settings.flags & bits(flag))) continue;
    if (refuse) fail(Fault::unsupported, "BuilderFlag::{} is set, but {}; clear it", name, reason);
    log(Severity::warning, str("BuilderFlag::{} has no effect: {}", name, reason));
  }
  if (const size_t limit = settings.limit(nv::MemoryPoolType::kTACTIC_SHARED_MEMORY);
      limit < kLeastSharedLimit) {
    fail(Fault::unsupported,
         "kTACTIC_SHARED_MEMORY is limited to {} bytes, but some layers have no kernel below {}",
         limit, kLeastSharedLimit);
  }
}

RefitMode refit_mode(nv::BuilderFlags flags) {
  using enum BuilderFlag;
  if (flags & bits(kREFIT_INDIVIDUAL)) {
    if (!(flags & bits(kREFIT, kREFIT_IDENTICAL))) return RefitMode::individual;
    fail(Fault::invalid_argument, "kREFIT_INDIVIDUAL excludes kREFIT and kREFIT_IDENTICAL");
  }
  if (flags & bits(kREFIT)) return RefitMode::all;
  return flags & bits(kREFIT_IDENTICAL, kSTRIP_PLAN) ? RefitMode::identical : RefitMode::none;
}

EngineSettings engine_settings(ConfigSettings& settings) {
  EngineSettings engine;
  // With both flags TensorRT may pick either; float16 is the more accurate.
  if (settings.flags & bits(BuilderFlag::kBF16)) engine.precision = DType::bf16;
  if (settings.flags & bits(BuilderFlag::kFP16)) engine.precision = DType::f16;
  engine.optimization_level = std::min(settings.optimization_level, 5);
  engine.tf32 = settings.flags & bits(BuilderFlag::kTF32);
  engine.cublas = settings.sources & bits(nv::TacticSource::kCUBLAS, nv::TacticSource::kCUBLAS_LT);
  engine.cudnn = settings.sources & bits(nv::TacticSource::kCUDNN);
  engine.workspace_limit = settings.limit(nv::MemoryPoolType::kWORKSPACE);
  engine.shared_limit = settings.limit(nv::MemoryPoolType::kTACTIC_SHARED_MEMORY);
  engine.profiling_verbosity = static_cast<int>(settings.verbosity);
  engine.max_tactics = std::max(settings.max_tactics, 0);
  engine.max_aux_streams = std::max(settings.max_aux_streams, 0);
  engine.refit = refit_mode(settings.flags);
  engine.strip = settings.flags & bits(BuilderFlag::kSTRIP_PLAN);
  engine.weight_streaming = settings.flags & bits(BuilderFlag::kWEIGHT_STREAMING);
  return engine;
}

PrecisionConstraints constraints_of(nv::BuilderFlags flags) {
  if (flags & bits(BuilderFlag::kOBEY_PRECISION_CONSTRAINTS)) return PrecisionConstraints::obey;
  return flags & bits(BuilderFlag::kPREFER_PRECISION_CONSTRAINTS, BuilderFlag::kSTRICT_TYPES)
             ? PrecisionConstraints::prefer
             : PrecisionConstraints::ignore;
}

TimingRequest timing_request(const ConfigSettings& settings) {
  if (settings.optimization_level == 0 ||
      settings.flags & bits(BuilderFlag::kDISABLE_TIMING_CACHE)) {
    return {};
  }
  return {.cache = settings.timings,
          .keeps_kernels = !(settings.flags & bits(BuilderFlag::kDISABLE_COMPILATION_CACHE)),
          .fails_on_miss = (settings.flags & bits(BuilderFlag::kERROR_ON_TIMING_CACHE_MISS)) != 0};
}

}  // namespace

BuildRequest build_request(const nv::IBuilderConfig& config, const Log& log) {
  ConfigSettings settings = settings_of(config);
  check_support(settings, log);
  BuildRequest request{.config = {.settings = engine_settings(settings), .log = log},
                       .monitor = settings.monitor,
                       .timing = timing_request(settings),
                       .plugin_libraries = settings.plugin_libraries,
                       .int8 = (settings.flags & bits(BuilderFlag::kINT8)) != 0,
                       .calibrator = settings.calibrator};
  request.config.constraints = constraints_of(settings.flags);
  request.config.requires_bounded_memory =
      settings.flags & bits(BuilderFlag::kREQUIRE_USER_ALLOCATION);
  if (settings.calibration_profile)
    request.calibration_profile = settings.calibration_profile->profile();
  for (const auto& profile : settings.profiles) {
    request.config.profiles.push_back(profile->profile());
  }
  return request;
}

}  // namespace tk::api
