#include "api/tensorrt/builder_config.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "api/tensorrt/arguments.h"
#include "api/tensorrt/optimization_profile.h"
#include "api/tensorrt/timing_cache.h"

namespace tk::api {
namespace {

using nv::BuilderFlag;

constexpr size_t kNoLimit = SIZE_MAX;
constexpr nv::TacticSources kAllSources = (1U << nv::EnumMax<nv::TacticSource>()) - 1;
constexpr int kMaxComputeCapabilities = 1024;

struct Settings {
  nv::BuilderFlags flags = bits(BuilderFlag::kTF32);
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

  size_t& limit(nv::MemoryPoolType pool) {
    return pool_limits[static_cast<size_t>(checked_enum(pool))];
  }
};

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

void check_support(Settings& settings, const Log& log) {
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
  if (settings.limit(nv::MemoryPoolType::kTACTIC_SHARED_MEMORY) != kNoLimit) {
    log(Severity::warning, "the limit on kTACTIC_SHARED_MEMORY has no effect");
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

EngineSettings engine_settings(Settings& settings) {
  EngineSettings engine;
  // With both flags TensorRT may pick either; float16 is the more accurate.
  if (settings.flags & bits(BuilderFlag::kBF16)) engine.precision = DType::bf16;
  if (settings.flags & bits(BuilderFlag::kFP16)) engine.precision = DType::f16;
  engine.optimization_level = std::min(settings.optimization_level, 5);
  engine.tf32 = settings.flags & bits(BuilderFlag::kTF32);
  engine.cublas = settings.sources & bits(nv::TacticSource::kCUBLAS, nv::TacticSource::kCUBLAS_LT);
  engine.cudnn = settings.sources & bits(nv::TacticSource::kCUDNN);
  engine.workspace_limit = settings.limit(nv::MemoryPoolType::kWORKSPACE);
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

TimingRequest timing_request(const Settings& settings) {
  if (settings.optimization_level == 0 ||
      settings.flags & bits(BuilderFlag::kDISABLE_TIMING_CACHE)) {
    return {};
  }
  return {.cache = settings.timings,
          .keeps_kernels = !(settings.flags & bits(BuilderFlag::kDISABLE_COMPILATION_CACHE)),
          .fails_on_miss = (settings.flags & bits(BuilderFlag::kERROR_ON_TIMING_CACHE_MISS)) != 0};
}

std::shared_ptr<const ProfileAdapter> checked_profile(const nv::IOptimizationProfile* profile) {
  if (!profile) fail(Fault::invalid_argument, "the profile is null");
  const auto& adapter = static_cast<const ProfileAdapter&>(*profile);
  adapter.profile();
  return adapter.shared_from_this();
}

const nv::ILayer* checked_layer(const nv::ILayer* layer) {
  if (!layer) fail(Fault::invalid_argument, "the layer is null");
  return layer;
}

class BuilderConfig final : public nv::IBuilderConfig {
 public:
  explicit BuilderConfig(const Reporter& creator) : reporter_(creator.follower("IBuilderConfig")) {}

  Settings snapshot() const { return *locked(); }

  void setAvgTimingIterations(int32_t count) noexcept override {
    locked()->timing_iterations = count;
  }
  int32_t getAvgTimingIterations() const noexcept override { return locked()->timing_iterations; }
  void setProfileStream(cudaStream_t stream) noexcept override {
    locked()->profile_stream = stream;
  }
  cudaStream_t getProfileStream() const noexcept override { return locked()->profile_stream; }

  void setFlags(nv::BuilderFlags flags) noexcept override { locked()->flags = flags; }
  nv::BuilderFlags getFlags() const noexcept override { return locked()->flags; }
  void setFlag(BuilderFlag flag) noexcept override {
    reporter_.succeeds([&] { set_bit(locked()->flags, flag, true); });
  }
  void clearFlag(BuilderFlag flag) noexcept override {
    reporter_.succeeds([&] { set_bit(locked()->flags, flag, false); });
  }
  bool getFlag(BuilderFlag flag) const noexcept override { return getFlags() & bits(flag); }

  int32_t addOptimizationProfile(const nv::IOptimizationProfile* profile) noexcept override {
    return reporter_.attempt(-1, [&] {
      const Locked settings = locked();
      settings->profiles.push_back(checked_profile(profile));
      return static_cast<int32_t>(settings->profiles.size()) - 1;
    });
  }
  int32_t getNbOptimizationProfiles() const noexcept override {
    return static_cast<int32_t>(locked()->profiles.size());
  }

  void setMemoryPoolLimit(nv::MemoryPoolType pool, size_t size) noexcept override {
    reporter_.succeeds([&] { locked()->limit(pool) = size; });
  }
  size_t getMemoryPoolLimit(nv::MemoryPoolType pool) const noexcept override {
    return reporter_.attempt(0, [&] { return locked()->limit(pool); });
  }

  bool setTacticSources(nv::TacticSources sources) noexcept override {
    return reporter_.succeeds([&] {
      if (sources & ~kAllSources) {
        fail(Fault::invalid_argument, "{:#x} has a bit that is no TacticSource", sources);
      }
      locked()->sources = sources;
    });
  }
  nv::TacticSources getTacticSources() const noexcept override { return locked()->sources; }

  void setBuilderOptimizationLevel(int32_t level) noexcept override {
    reporter_.succeeds([&] {
      if (level < 0) fail(Fault::invalid_argument, "the level {} is negative", level);
      locked()->optimization_level = level;
    });
  }
  int32_t getBuilderOptimizationLevel() const noexcept override {
    return locked()->optimization_level;
  }

  void setProfilingVerbosity(nv::ProfilingVerbosity verbosity) noexcept override {
    reporter_.succeeds([&] { locked()->verbosity = checked_enum(verbosity); });
  }
  nv::ProfilingVerbosity getProfilingVerbosity() const noexcept override {
    return locked()->verbosity;
  }

  void setProgressMonitor(nv::IProgressMonitor* monitor) noexcept override {
    locked()->monitor = monitor;
  }
  nv::IProgressMonitor* getProgressMonitor() const noexcept override { return locked()->monitor; }

  void setEngineCapability(nv::EngineCapability capability) noexcept override {
    reporter_.succeeds([&] { locked()->capability = checked_enum(capability); });
  }
  nv::EngineCapability getEngineCapability() const noexcept override {
    return locked()->capability;
  }
  void setDefaultDeviceType(nv::DeviceType type) noexcept override {
    reporter_.succeeds([&] { locked()->device_type = checked_enum(type); });
  }
  nv::DeviceType getDefaultDeviceType() const noexcept override { return locked()->device_type; }
  void setDLACore(int32_t core) noexcept override { locked()->dla_core = core; }
  int32_t getDLACore() const noexcept override { return locked()->dla_core; }

  void setHardwareCompatibilityLevel(nv::HardwareCompatibilityLevel level) noexcept override {
    reporter_.succeeds([&] { locked()->compatibility = checked_enum(level); });
  }
  nv::HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept override {
    return locked()->compatibility;
  }

  bool setNbComputeCapabilities(int32_t count) noexcept override {
    return reporter_.succeeds([&] {
      if (count < 0 || count > kMaxComputeCapabilities) {
        fail(Fault::invalid_argument, "the count is {}, but must be from 0 to {}", count,
             kMaxComputeCapabilities);
      }
      locked()->compute_capabilities.resize(count, nv::ComputeCapability::kNONE);
    });
  }
  int32_t getNbComputeCapabilities() const noexcept override {
    return static_cast<int32_t>(locked()->compute_capabilities.size());
  }
  bool setComputeCapability(nv::ComputeCapability capability, int32_t index) noexcept override {
    return reporter_.succeeds([&] {
      const Locked settings = locked();
      if (capability == nv::ComputeCapability::kCURRENT &&
          settings->compute_capabilities.size() > 1) {
        fail(Fault::invalid_argument, "kCURRENT must be the only compute capability");
      }
      compute_capability(*settings, index) = capability;
    });
  }
  nv::ComputeCapability getComputeCapability(int32_t index) const noexcept override {
    return reporter_.attempt(nv::ComputeCapability::kNONE,
                             [&] { return compute_capability(*locked(), index); });
  }

  void reset() noexcept override { *locked() = Settings(); }

  nv::ITimingCache* createTimingCache(const void* blob, size_t size) const noexcept override {
    return reporter_.attempt(nullptr, [&] { return new_timing_cache(blob, size, reporter_); });
  }
  bool setTimingCache(const nv::ITimingCache& cache, bool /*ignore_mismatch*/) noexcept override {
    const Locked settings = locked();
    settings->timing_cache = &cache;
    settings->timings = entries_of(cache);
    return true;
  }
  const nv::ITimingCache* getTimingCache() const noexcept override {
    return locked()->timing_cache;
  }
  void setMaxNbTactics(int32_t count) noexcept override {
    reporter_.succeeds([&] {
      if (count < -1) fail(Fault::invalid_argument, "the count {} is below -1", count);
      locked()->max_tactics = count;
    });
  }
  int32_t getMaxNbTactics() const noexcept override { return locked()->max_tactics; }

  bool setMaxAuxStreams(int32_t count) noexcept override {
    return reporter_.succeeds([&] {
      if (count < 0) fail(Fault::invalid_argument, "the count {} is negative", count);
      locked()->max_aux_streams = count;
    });
  }
  int32_t getMaxAuxStreams() const noexcept override { return locked()->max_aux_streams; }

  void setPreviewFeature(nv::PreviewFeature feature, bool enable) noexcept override {
    reporter_.succeeds([&] { set_bit(locked()->previews, feature, enable); });
  }
  bool getPreviewFeature(nv::PreviewFeature feature) const noexcept override {
    return locked()->previews & bits(feature);
  }
  void setRuntimePlatform(nv::RuntimePlatform platform) noexcept override {
    reporter_.succeeds([&] { locked()->platform = checked_enum(platform); });
  }
  nv::RuntimePlatform getRuntimePlatform() const noexcept override { return locked()->platform; }
  bool setRemoteAutoTuningConfig(const char* config) noexcept override {
    return reporter_.succeeds([&] {
      if (config && *config) fail(Fault::unsupported, "there is no remote tuning");
    });
  }
  const char* getRemoteAutoTuningConfig() const noexcept override { return ""; }

  bool setTilingOptimizationLevel(nv::TilingOptimizationLevel level) noexcept override {
    return reporter_.succeeds([&] { locked()->tiling = checked_enum(level); });
  }
  nv::TilingOptimizationLevel getTilingOptimizationLevel() const noexcept override {
    return locked()->tiling;
  }
  bool setL2LimitForTiling(int64_t size) noexcept override {
    return reporter_.succeeds([&] {
      if (size < -1) fail(Fault::invalid_argument, "the size {} is below -1", size);
      locked()->tiling_limit = size;
    });
  }
  int64_t getL2LimitForTiling() const noexcept override { return locked()->tiling_limit; }

  void setDeviceType(const nv::ILayer* layer, nv::DeviceType type) noexcept override {
    reporter_.succeeds(
        [&] { locked()->layer_device_types[checked_layer(layer)] = checked_enum(type); });
  }
  nv::DeviceType getDeviceType(const nv::ILayer* layer) const noexcept override {
    const Locked settings = locked();
    const auto found = settings->layer_device_types.find(layer);
    return found == settings->layer_device_types.end() ? settings->device_type : found->second;
  }
  bool isDeviceTypeSet(const nv::ILayer* layer) const noexcept override {
    return locked()->layer_device_types.contains(layer);
  }
  void resetDeviceType(const nv::ILayer* layer) noexcept override {
    reporter_.succeeds([&] { locked()->layer_device_types.erase(checked_layer(layer)); });
  }
  bool canRunOnDLA(const nv::ILayer* /*layer*/) const noexcept override { return false; }

  void setPluginsToSerialize(const char* const* paths, int32_t count) noexcept override {
    reporter_.succeeds([&] {
      if (count < 0 || (count > 0 && !paths)) {
        fail(Fault::invalid_argument, "the paths are null, or their count of {} is negative",
             count);
      }
      std::vector<std::string> copies;
      for (int i = 0; i < count; ++i) copies.emplace_back(checked_text(paths[i], "a path"));
      locked()->plugin_libraries = std::move(copies);
    });
  }
  const char* getPluginToSerialize(int32_t index) const noexcept override {
    return reporter_.attempt(nullptr, [&] {
      const Locked settings = locked();
      const std::vector<std::string>& paths = settings->plugin_libraries;
      return paths[checked_index(index, paths.size(), "plugin library")].c_str();
    });
  }
  int32_t getNbPluginsToSerialize() const noexcept override {
    return static_cast<int32_t>(locked()->plugin_libraries.size());
  }

  void setInt8Calibrator(nv::IInt8Calibrator* calibrator) noexcept override {
    locked()->calibrator = calibrator;
  }
  nv::IInt8Calibrator* getInt8Calibrator() const noexcept override { return locked()->calibrator; }
  bool setCalibrationProfile(const nv::IOptimizationProfile* profile) noexcept override {
    return reporter_.succeeds([&] { locked()->calibration_profile = checked_profile(profile); });
  }
  const nv::IOptimizationProfile* getCalibrationProfile() const noexcept override {
    return locked()->calibration_profile.get();
  }
  void setQuantizationFlags(nv::QuantizationFlags flags) noexcept override {
    locked()->quantization_flags = flags;
  }
  nv::QuantizationFlags getQuantizationFlags() const noexcept override {
    return locked()->quantization_flags;
  }
  void setQuantizationFlag(nv::QuantizationFlag flag) noexcept override {
    reporter_.succeeds([&] { set_bit(locked()->quantization_flags, flag, true); });
  }
  void clearQuantizationFlag(nv::QuantizationFlag flag) noexcept override {
    reporter_.succeeds([&] { set_bit(locked()->quantization_flags, flag, false); });
  }
  bool getQuantizationFlag(nv::QuantizationFlag flag) const noexcept override {
    return getQuantizationFlags() & bits(flag);
  }

 private:
  /// The settings, for as long as this holds their lock.
  struct Locked {
    std::unique_lock<std::mutex> lock;
    Settings& settings;
    Settings* operator->() const { return &settings; }
    Settings& operator*() const { return settings; }
  };
  Locked locked() const { return {std::unique_lock(mutex_), settings_}; }

  template <class Enum>
  static void set_bit(uint32_t& mask, Enum value, bool is_set) {
    const uint32_t bit = bits(checked_enum(value));
    mask = is_set ? mask | bit : mask & ~bit;
  }

  static nv::ComputeCapability& compute_capability(Settings& settings, int32_t index) {
    auto& all = settings.compute_capabilities;
    return all[checked_index(index, all.size(), "compute capability")];
  }

  Reporter reporter_;
  mutable std::mutex mutex_;
  mutable Settings settings_;
};

}  // namespace

nv::IBuilderConfig* new_builder_config(const Reporter& creator) {
  return new BuilderConfig(creator);
}

BuildRequest build_request(const nv::IBuilderConfig& config, const Log& log) {
  Settings settings = static_cast<const BuilderConfig&>(config).snapshot();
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
