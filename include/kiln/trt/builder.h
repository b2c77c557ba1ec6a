#pragma once

#include "kiln/trt/allocators.h"
#include "kiln/trt/builder_config.h"
#include "kiln/trt/network.h"
#include "kiln/trt/serialization.h"

namespace nvinfer1 {

class ICudaEngine;
class IPluginRegistry;

/// Turns networks into engines. It needs no GPU, and gives the same bytes every time.
class IBuilder : public INoCopy {
 public:
  ~IBuilder() noexcept override = default;

  /// The caller deletes networks and configs. Profiles live as long as the builder.
  virtual INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept = 0;
  virtual IBuilderConfig* createBuilderConfig() noexcept = 0;
  virtual IOptimizationProfile* createOptimizationProfile() noexcept = 0;

  /// Null or false on failure.
  virtual IHostMemory* buildSerializedNetwork(INetworkDefinition& network,
                                              IBuilderConfig& config) noexcept = 0;
  virtual bool buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                              IStreamWriter& writer) noexcept = 0;
  /// Builds, then loads as an `IRuntime` does.
  virtual ICudaEngine* buildEngineWithConfig(INetworkDefinition& network,
                                             IBuilderConfig& config) noexcept = 0;
  /// Checks the settings, and every node and shape, without optimizing. Logs what is wrong.
  virtual bool isNetworkSupported(const INetworkDefinition& network,
                                  const IBuilderConfig& config) const noexcept = 0;

  /// As in `IRuntime`, for `buildEngineWithConfig`. Building itself takes one thread and no device
  /// memory.
  virtual void setGpuAllocator(IGpuAllocator* allocator) noexcept = 0;
  virtual bool setMaxThreads(int32_t maxThreads) noexcept = 0;
  virtual int32_t getMaxThreads() const noexcept = 0;
  /// Restores the defaults of those two, and unsets the error recorder.
  virtual void reset() noexcept = 0;

  /// These speak for the GPUs that an engine can run on, not for this machine.
  virtual bool platformHasFastFp16() const noexcept = 0;
  virtual bool platformHasFastInt8() const noexcept = 0;
  virtual bool platformHasTf32() const noexcept = 0;
  virtual int32_t getNbDLACores() const noexcept = 0;
  virtual int32_t getMaxDLABatchSize() const noexcept = 0;

  virtual ILogger* getLogger() const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

  /// Where the parsers of its networks, and `buildEngineWithConfig`, find plugins.
  virtual IPluginRegistry& getPluginRegistry() noexcept = 0;
};

}  // namespace nvinfer1

extern "C" TENSORRTAPI void* createInferBuilder_INTERNAL(void* logger, int32_t version) noexcept;
/// The global registry for `kSTANDARD`, and otherwise null.
extern "C" TENSORRTAPI nvinfer1::IPluginRegistry* getBuilderPluginRegistry(
    nvinfer1::EngineCapability capability) noexcept;
/// Has no effect, as a build loads no further library. False for null.
extern "C" TENSORRTAPI bool setInternalLibraryPath(const char* path) noexcept;

namespace nvinfer1 {

/// Null on failure. Internal linkage lets a program supply the C function itself.
static inline IBuilder* createInferBuilder(ILogger& logger) noexcept {
  return static_cast<IBuilder*>(createInferBuilder_INTERNAL(&logger, KILN_TRT_ABI_VERSION));
}

}  // namespace nvinfer1
