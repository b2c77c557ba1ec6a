#include "api/tensorrt/builder_config.h"

#include <mutex>

#include "api/tensorrt/timing_cache.h"

namespace tk::api {
namespace {

using nv::BuilderFlag;

constexpr int kMaxComputeCapabilities = 1024;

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

  ConfigSettings snapshot() const { return *locked(); }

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

  void reset() noexcept override { *locked() = ConfigSettings(); }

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

  bool setBuildRoute(const char* route) noexcept override {
    return reporter_.succeeds([&] {
      locked()->build_route = checked_text(route, "the route");
      if (*route == '\0') return;
      reporter_.log()(
          Severity::warning,
          str("the build route '{}' has no effect: it holds options of NVIDIA's compiler", route));
    });
  }
  const char* getBuildRoute() const noexcept override { return locked()->build_route.c_str(); }
  const char* getAllBuildRoutes() const noexcept override {
    return R"({"tuner_version": "0.0.0", "tuner_options": []})";
  }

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
    ConfigSettings& settings;
    ConfigSettings* operator->() const { return &settings; }
    ConfigSettings& operator*() const { return settings; }
  };
  Locked locked() const { return {std::unique_lock(mutex_), settings_}; }

  template <class Enum>
  static void set_bit(uint32_t& mask, Enum value, bool is_set) {
    const uint32_t bit = bits(checked_enum(value));
    mask = is_set ? mask | bit : mask & ~bit;
  }

  static nv::ComputeCapability& compute_capability(ConfigSettings& settings, int32_t index) {
    auto& all = settings.compute_capabilities;
    return all[checked_index(index, all.size(), "compute capability")];
  }

  Reporter reporter_;
  mutable std::mutex mutex_;
  mutable ConfigSettings settings_;
};

}  // namespace

nv::IBuilderConfig* new_builder_config(const Reporter& creator) {
  return new BuilderConfig(creator);
}

ConfigSettings settings_of(const nv::IBuilderConfig& config) {
  return static_cast<const BuilderConfig&>(config).snapshot();
}

}  // namespace tk::api
