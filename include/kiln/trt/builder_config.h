#pragma once

#include "kiln/trt/engine_settings.h"
#include "kiln/trt/optimization_profile.h"
#include "kiln/trt/reporting.h"
#include "kiln/trt/timing_cache.h"

namespace nvinfer1 {

class IInt8Calibrator;
class ILayer;

/// docs/compatibility.md says what each does here.
enum class BuilderFlag : int32_t {
  kDEBUG = 2,
  kGPU_FALLBACK = 3,
  kREFIT = 4,
  kDISABLE_TIMING_CACHE = 5,
  kTF32 = 6,  ///< The only one that starts set.
  kSPARSE_WEIGHTS = 7,
  kSAFETY_SCOPE = 8,
  kDIRECT_IO = 11,
  kVERSION_COMPATIBLE = 12,
  kEXCLUDE_LEAN_RUNTIME = 13,
  kERROR_ON_TIMING_CACHE_MISS = 15,
  kDISABLE_COMPILATION_CACHE = 17,
  kSTRIP_PLAN = 18,
  kREFIT_IDENTICAL = 19,
  kWEIGHT_STREAMING = 20,
  kREFIT_INDIVIDUAL = 22,
  kSTRICT_NANS = 23,
  kMONITOR_MEMORY = 24,
  kEDITABLE_TIMING_CACHE = 26,
  kDISTRIBUTIVE_INDEPENDENCE = 27,
  kREQUIRE_USER_ALLOCATION = 28,

  // Those of TensorRT 8 and 10, in the bits that TensorRT-RTX leaves free.
  kFP16 = 0,
  kINT8 = 1,
  kOBEY_PRECISION_CONSTRAINTS = 9,
  kPREFER_PRECISION_CONSTRAINTS = 10,
  kFP8 = 14,
  kBF16 = 16,
  kWEIGHTLESS = kSTRIP_PLAN,
  kINT4 = 21,
  kFP4 = 25,
  kREJECT_EMPTY_ALGORITHMS = 30,
  kSTRICT_TYPES = 31,
};
KILN_ENUM_MAX(BuilderFlag, 32)
/// One bit for each `BuilderFlag`.
using BuilderFlags = uint32_t;

enum class MemoryPoolType : int32_t {
  kWORKSPACE = 0,
  kDLA_MANAGED_SRAM = 1,
  kDLA_LOCAL_DRAM = 2,
  kDLA_GLOBAL_DRAM = 3,
  kTACTIC_DRAM = 4,
  kTACTIC_SHARED_MEMORY = 5,
};
KILN_ENUM_MAX(MemoryPoolType, 6)

enum class PreviewFeature : int32_t {
  kALIASED_PLUGIN_IO_10_03 = 0,
  kRUNTIME_ACTIVATION_RESIZE_10_10 = 1,
  kPROFILE_SHARING_0806 = 2,
  kMULTIDEVICE_RUNTIME_10_16 = 3,
};
KILN_ENUM_MAX(PreviewFeature, 4)

enum class ComputeCapability : int32_t {
  kNONE = 0,
  kCURRENT = 1,
  kSM75 = 75,
  kSM80 = 80,
  kSM86 = 86,
  kSM89 = 89,
  kSM120 = 120,
  kSM121 = 121,
};

enum class RuntimePlatform : int32_t { kSAME_AS_BUILD = 0, kWINDOWS_AMD64 = 1 };
KILN_ENUM_MAX(RuntimePlatform, 2)

enum class TilingOptimizationLevel : int32_t { kNONE = 0, kFAST = 1, kMODERATE = 2, kFULL = 3 };
KILN_ENUM_MAX(TilingOptimizationLevel, 4)

enum class QuantizationFlag : int32_t { kCALIBRATE_BEFORE_FUSION = 0 };
KILN_ENUM_MAX(QuantizationFlag, 1)
/// One bit for each `QuantizationFlag`.
using QuantizationFlags = uint32_t;

/// How to build. Safe to use from several threads: a build takes the settings as it starts.
class IBuilderConfig : public INoCopy {
 public:
  ~IBuilderConfig() noexcept override = default;

  /// Without effect: tuning has a stream and a procedure of its own.
  virtual void setAvgTimingIterations(int32_t avgTiming) noexcept = 0;
  virtual int32_t getAvgTimingIterations() const noexcept = 0;
  virtual void setProfileStream(cudaStream_t stream) noexcept = 0;
  virtual cudaStream_t getProfileStream() const noexcept = 0;

  virtual void setFlags(BuilderFlags builderFlags) noexcept = 0;
  virtual BuilderFlags getFlags() const noexcept = 0;
  virtual void setFlag(BuilderFlag builderFlag) noexcept = 0;
  virtual void clearFlag(BuilderFlag builderFlag) noexcept = 0;
  virtual bool getFlag(BuilderFlag builderFlag) const noexcept = 0;

  /// The profile's index, or -1 if it is not valid.
  virtual int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept = 0;
  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;

  /// `kWORKSPACE` bounds the scratch memory of a tactic. By default there is no bound.
  virtual void setMemoryPoolLimit(MemoryPoolType pool, std::size_t poolSize) noexcept = 0;
  virtual std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept = 0;
  /// All are on by default.
  virtual bool setTacticSources(TacticSources tacticSources) noexcept = 0;
  virtual TacticSources getTacticSources() const noexcept = 0;
  /// 3 by default. From 1 to 5, ever more tactics are timed. 0 times none, and skips the rewrites
  /// that only add speed.
  virtual void setBuilderOptimizationLevel(int32_t level) noexcept = 0;
  virtual int32_t getBuilderOptimizationLevel() const noexcept = 0;
  virtual void setProfilingVerbosity(ProfilingVerbosity verbosity) noexcept = 0;
  virtual ProfilingVerbosity getProfilingVerbosity() const noexcept = 0;
  /// Null unsets it.
  virtual void setProgressMonitor(IProgressMonitor* monitor) noexcept = 0;
  virtual IProgressMonitor* getProgressMonitor() const noexcept = 0;

  /// A build that asks for DLA or for the safety runtime fails.
  virtual void setEngineCapability(EngineCapability capability) noexcept = 0;
  virtual EngineCapability getEngineCapability() const noexcept = 0;
  virtual void setDefaultDeviceType(DeviceType deviceType) noexcept = 0;
  virtual DeviceType getDefaultDeviceType() const noexcept = 0;
  virtual void setDLACore(int32_t dlaCore) noexcept = 0;
  virtual int32_t getDLACore() const noexcept = 0;

  /// Without effect, as every engine runs on every GPU that the library supports.
  virtual void setHardwareCompatibilityLevel(HardwareCompatibilityLevel level) noexcept = 0;
  virtual HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept = 0;
  virtual bool setNbComputeCapabilities(int32_t count) noexcept = 0;
  virtual int32_t getNbComputeCapabilities() const noexcept = 0;
  virtual bool setComputeCapability(ComputeCapability capability, int32_t index) noexcept = 0;
  virtual ComputeCapability getComputeCapability(int32_t index) const noexcept = 0;

  /// Restores every default, and forgets the profiles.
  virtual void reset() noexcept = 0;

  /// For the caller to delete; empty if `size` is 0. Null if the bytes are damaged.
  virtual ITimingCache* createTimingCache(const void* blob, std::size_t size) const noexcept = 0;
  /// With a cache and a GPU, a build times the layers that the cache lacks, at each profile's
  /// `kOPT` shapes. With or without a GPU, the engine carries the cache's choices.
  virtual bool setTimingCache(const ITimingCache& cache, bool ignoreMismatch) noexcept = 0;
  virtual const ITimingCache* getTimingCache() const noexcept = 0;
  /// The most that are timed for one layer. The default, -1, leaves it to the optimization level.
  virtual void setMaxNbTactics(int32_t maxNbTactics) noexcept = 0;
  virtual int32_t getMaxNbTactics() const noexcept = 0;

  /// Lets independent layers run side by side on a GPU, which takes more memory. The default, -1,
  /// uses none.
  virtual bool setMaxAuxStreams(int32_t nbStreams) noexcept = 0;
  virtual int32_t getMaxAuxStreams() const noexcept = 0;

  virtual void setPreviewFeature(PreviewFeature feature, bool enable) noexcept = 0;
  virtual bool getPreviewFeature(PreviewFeature feature) const noexcept = 0;
  /// A build for Windows fails, as the library does not run there.
  virtual void setRuntimePlatform(RuntimePlatform runtimePlatform) noexcept = 0;
  virtual RuntimePlatform getRuntimePlatform() const noexcept = 0;
  /// There is no remote tuning, so only null or an empty text is accepted.
  virtual bool setRemoteAutoTuningConfig(const char* config) noexcept = 0;
  virtual const char* getRemoteAutoTuningConfig() const noexcept = 0;

  /// Without effect, as no tiles span layers.
  virtual bool setTilingOptimizationLevel(TilingOptimizationLevel level) noexcept = 0;
  virtual TilingOptimizationLevel getTilingOptimizationLevel() const noexcept = 0;
  virtual bool setL2LimitForTiling(int64_t size) noexcept = 0;
  virtual int64_t getL2LimitForTiling() const noexcept = 0;

  /// A layer that has none takes the default device type.
  virtual void setDeviceType(const ILayer* layer, DeviceType deviceType) noexcept = 0;
  virtual DeviceType getDeviceType(const ILayer* layer) const noexcept = 0;
  virtual bool isDeviceTypeSet(const ILayer* layer) const noexcept = 0;
  virtual void resetDeviceType(const ILayer* layer) noexcept = 0;
  virtual bool canRunOnDLA(const ILayer* layer) const noexcept = 0;

  /// The paths of the plugin libraries that the engine is to carry. They are copied.
  virtual void setPluginsToSerialize(const char* const* paths, int32_t nbPaths) noexcept = 0;
  virtual const char* getPluginToSerialize(int32_t index) const noexcept = 0;
  virtual int32_t getNbPluginsToSerialize() const noexcept = 0;

  /// Used under `BuilderFlag::kINT8`. Null unsets it.
  virtual void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept = 0;
  virtual IInt8Calibrator* getInt8Calibrator() const noexcept = 0;
  /// The calibrator's batches have its `kOPT` shapes. False if it is not valid.
  virtual bool setCalibrationProfile(const IOptimizationProfile* profile) noexcept = 0;
  virtual const IOptimizationProfile* getCalibrationProfile() const noexcept = 0;
  /// Without effect, as calibration always comes before fusion.
  virtual void setQuantizationFlags(QuantizationFlags flags) noexcept = 0;
  virtual QuantizationFlags getQuantizationFlags() const noexcept = 0;
  virtual void setQuantizationFlag(QuantizationFlag flag) noexcept = 0;
  virtual void clearQuantizationFlag(QuantizationFlag flag) noexcept = 0;
  virtual bool getQuantizationFlag(QuantizationFlag flag) const noexcept = 0;

  /// Without effect but for a warning: a route holds options of NVIDIA's compiler. False for null.
  virtual bool setBuildRoute(const char* buildRoute) noexcept = 0;
  /// Valid until the next is set.
  virtual const char* getBuildRoute() const noexcept = 0;
  /// JSON whose list of options is empty.
  virtual const char* getAllBuildRoutes() const noexcept = 0;
};

}  // namespace nvinfer1
