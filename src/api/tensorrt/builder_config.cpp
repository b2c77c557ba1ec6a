#include "api/tensorrt/builder_config.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "api/tensorrt/arguments.h"
#include "api/tensorrt/optimization_profile.h"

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

  // Hints that mean nothing to a build that neither times nor targets a GPU.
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

constexpr const char* kNoRefit = "engines cannot be refitted";
constexpr const char* kNoCalibration = "only a model's own Q/DQ nodes quantize it";
constexpr auto kUnmetFlags = std::to_array<UnmetFlag>({
    {BuilderFlag::kREFIT, "kREFIT", true, kNoRefit},
    {BuilderFlag::kREFIT_IDENTICAL, "kREFIT_IDENTICAL", true, kNoRefit},
    {BuilderFlag::kREFIT_INDIVIDUAL, "kREFIT_INDIVIDUAL", true, kNoRefit},
    {BuilderFlag::kSTRIP_PLAN, "kSTRIP_PLAN", true, kNoRefit},
    {BuilderFlag::kWEIGHT_STREAMING, "kWEIGHT_STREAMING", true, "weights stay on the device"},
    {BuilderFlag::kSAFETY_SCOPE, "kSAFETY_SCOPE", true, "there is no safety runtime"},
    {BuilderFlag::kINT8, "kINT8", false, kNoCalibration},
    {BuilderFlag::kINT4, "kINT4", false, kNoCalibration},
    {BuilderFlag::kFP8, "kFP8", false, kNoCalibration},
    {BuilderFlag::kFP4, "kFP4", false, kNoCalibration},
    {BuilderFlag::kSTRICT_NANS, "kSTRICT_NANS", false, "it changes no rewrite and no kernel"},
    {BuilderFlag::kDISTRIBUTIVE_INDEPENDENCE, "kDISTRIBUTIVE_INDEPENDENCE", false,
     "it changes no kernel"},
    {BuilderFlag::kREQUIRE_USER_ALLOCATION, "kREQUIRE_USER_ALLOCATION", false,
     "a context's allocation strategy decides"},
});

void check_support(Settings& settings, const Log& log) {
  if (settings.device_type == nv::DeviceType::kDLA || settings.dla_core >= 0 ||
      settings.capability == nv::EngineCapability::kDLA_STANDALONE) {
    fail(Fault::unsupported, "the config asks for DLA, and there is none; build for the GPU");
  }
  if (settings.capability == nv::EngineCapability::kSAFETY) {
    fail(Fault::unsupported, "there is no safety runtime; use EngineCapability::kSTANDARD");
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
  return engine;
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
    reporter_.succeeds([&] { locked()->flags |= bits(checked_enum(flag)); });
  }
  void clearFlag(BuilderFlag flag) noexcept override {
    reporter_.succeeds([&] { locked()->flags &= ~bits(checked_enum(flag)); });
  }
  bool getFlag(BuilderFlag flag) const noexcept override { return getFlags() & bits(flag); }

  int32_t addOptimizationProfile(const nv::IOptimizationProfile* profile) noexcept override {
    return reporter_.attempt(-1, [&] {
      if (!profile) fail(Fault::invalid_argument, "the profile is null");
      const auto& adapter = static_cast<const ProfileAdapter&>(*profile);
      adapter.profile();
      const Locked settings = locked();
      settings->profiles.push_back(adapter.shared_from_this());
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
    return reporter_.succeeds([&] { compute_capability(*locked(), index) = capability; });
  }
  nv::ComputeCapability getComputeCapability(int32_t index) const noexcept override {
    return reporter_.attempt(nv::ComputeCapability::kNONE,
                             [&] { return compute_capability(*locked(), index); });
  }

  void reset() noexcept override { *locked() = Settings(); }

 private:
  /// The settings, for as long as this holds their lock.
  struct Locked {
    std::unique_lock<std::mutex> lock;
    Settings& settings;
    Settings* operator->() const { return &settings; }
    Settings& operator*() const { return settings; }
  };
  Locked locked() const { return {std::unique_lock(mutex_), settings_}; }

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
  BuildRequest request{{.settings = engine_settings(settings), .log = log}, settings.monitor};
  for (const auto& profile : settings.profiles) {
    request.config.profiles.push_back(profile->profile());
  }
  return request;
}

}  // namespace tk::api
