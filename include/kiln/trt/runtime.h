#pragma once

#include "kiln/trt/allocators.h"
#include "kiln/trt/reporting.h"
#include "kiln/trt/serialization.h"

namespace nvinfer1 {

class ICudaEngine;
class IPluginRegistry;

enum class EngineValidity : int32_t {
  kVALID = 0,
  kSUBOPTIMAL = 1,  ///< There is no GPU, so it would fall back to the CPU.
  kINVALID = 2,
};
KILN_ENUM_MAX(EngineValidity, 3)

enum class EngineInvalidityDiagnostics : uint64_t {
  kVERSION_MISMATCH = 1,  ///< From a newer release, or from NVIDIA's TensorRT.
  kUNSUPPORTED_CC = 2,
  kOLD_CUDA_DRIVER = 4,
  kOLD_CUDA_RUNTIME = 8,          ///< No NVRTC that suits the driver is installed.
  kINSUFFICIENT_GPU_MEMORY = 16,  ///< The weights exceed the whole of it, and cannot be streamed.
  kMALFORMED_ENGINE = 32,
  kCUDA_ERROR = 64,
};

enum class TempfileControlFlag : int32_t { kALLOW_IN_MEMORY_FILES = 0, kALLOW_TEMPORARY_FILES = 1 };
KILN_ENUM_MAX(TempfileControlFlag, 2)
/// One bit for each `TempfileControlFlag`.
using TempfileControlFlags = uint32_t;

/// Loads engines onto the device that KILN_DEVICE names, by default the GPU of the current CUDA
/// context. Its settings hold for the engines that it loads afterwards.
class IRuntime : public INoCopy {
 public:
  ~IRuntime() noexcept override = default;

  /// Null on failure. The blob is copied.
  virtual ICudaEngine* deserializeCudaEngine(const void* blob, std::size_t size) noexcept = 0;
  /// Reads one engine from the stream's position, and nothing past it.
  virtual ICudaEngine* deserializeCudaEngine(IStreamReader& streamReader) noexcept = 0;
  virtual ICudaEngine* deserializeCudaEngine(IStreamReaderV2& streamReader) noexcept = 0;
  virtual int64_t getEngineHeaderSize() const noexcept = 0;
  /// Judges the header and the device. `diagnostics` may be null, and gets 0 unless it is invalid.
  virtual EngineValidity getEngineValidity(const void* blob, int64_t blobSize,
                                           uint64_t* diagnostics) const noexcept = 0;

  /// For the engines' and their contexts' device memory. Null restores the default.
  virtual void setGpuAllocator(IGpuAllocator* allocator) noexcept = 0;
  /// For compiling kernels and for the CPU device. The default is one for each core.
  virtual bool setMaxThreads(int32_t maxThreads) noexcept = 0;
  virtual int32_t getMaxThreads() const noexcept = 0;

  virtual ILogger* getLogger() const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

  /// There is no DLA: the count is 0, the core is -1, and choosing one is an error.
  virtual int32_t getNbDLACores() const noexcept = 0;
  virtual void setDLACore(int32_t dlaCore) noexcept = 0;
  virtual int32_t getDLACore() const noexcept = 0;

  /// Whether to load an engine that carries plugin libraries, whose code then runs. By default not.
  virtual void setEngineHostCodeAllowed(bool allowed) noexcept = 0;
  virtual bool getEngineHostCodeAllowed() const noexcept = 0;

  /// Where such a library is put to be loaded: in memory if that is allowed and works, or else in a
  /// file that is removed at once. Both are allowed by default.
  virtual void setTempfileControlFlags(TempfileControlFlags flags) noexcept = 0;
  virtual TempfileControlFlags getTempfileControlFlags() const noexcept = 0;
  /// Null, the default, is TMPDIR or else /tmp.
  virtual void setTemporaryDirectory(const char* path) noexcept = 0;
  virtual const char* getTemporaryDirectory() const noexcept = 0;

  /// Where engines find the plugins that they do not carry.
  virtual IPluginRegistry& getPluginRegistry() noexcept = 0;
  /// A runtime with the same logger, from the library of any release of Tensorkiln. The caller
  /// deletes it. Null on failure.
  virtual IRuntime* loadRuntime(const char* path) noexcept = 0;

  /// Whether an engine that is deserialized waits for `loadWeights` before it runs. By default not.
  virtual void setDeferredWeightsLoading(bool defer) noexcept = 0;
  virtual bool getDeferredWeightsLoading() const noexcept = 0;
};

}  // namespace nvinfer1

extern "C" TENSORRTAPI void* createInferRuntime_INTERNAL(void* logger, int32_t version) noexcept;

namespace nvinfer1 {

/// Null on failure. Internal linkage lets a program supply the C function itself.
static inline IRuntime* createInferRuntime(ILogger& logger) noexcept {
  return static_cast<IRuntime*>(createInferRuntime_INTERNAL(&logger, KILN_TRT_ABI_VERSION));
}

}  // namespace nvinfer1
