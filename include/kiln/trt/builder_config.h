#pragma once

#include "kiln/trt/engine_settings.h"
#include "kiln/trt/optimization_profile.h"
#include "kiln/trt/reporting.h"

namespace nvinfer1 {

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

/// How to build. Safe to use from several threads: a build takes the settings as it starts.
class IBuilderConfig : public INoCopy {
 public:
  ~IBuilderConfig() noexcept override = default;

  /// Without effect, as a build times nothing.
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
  /// 3 by default. 0 skips the rewrites that only add speed.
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
};

}  // namespace nvinfer1
