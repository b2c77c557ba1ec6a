#pragma once

#include "kiln/trt/engine_settings.h"
#include "kiln/trt/reporting.h"
#include "kiln/trt/runtime_config.h"
#include "kiln/trt/serialization.h"

namespace nvinfer1 {

class IEngineInspector;
class IExecutionContext;

enum class EngineStat : int32_t { kTOTAL_WEIGHTS_SIZE = 0, kSTRIPPED_WEIGHTS_SIZE = 1 };
KILN_ENUM_MAX(EngineStat, 2)

/// A model on a device. Safe to share between threads. The caller deletes what it creates.
class ICudaEngine : public INoCopy {
 public:
  ~ICudaEngine() noexcept override = default;

  /// Null on failure.
  virtual IExecutionContext* createExecutionContext(
      ExecutionContextAllocationStrategy strategy =
          ExecutionContextAllocationStrategy::kSTATIC) noexcept = 0;
  virtual IExecutionContext* createExecutionContext(IRuntimeConfig* runtimeConfig) noexcept = 0;
  virtual IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept = 0;
  virtual IRuntimeConfig* createRuntimeConfig() noexcept = 0;
  virtual IEngineInspector* createEngineInspector() const noexcept = 0;
  /// With the weights of the latest refit.
  virtual IHostMemory* serialize() const noexcept = 0;

  /// The inputs in order, then the outputs.
  virtual int32_t getNbIOTensors() const noexcept = 0;
  virtual const char* getIOTensorName(int32_t index) const noexcept = 0;
  /// An unknown name gives, in this order: `kNONE`, an `nbDims` of -1, `kFLOAT`, `kDEVICE`, false.
  virtual TensorIOMode getTensorIOMode(const char* tensorName) const noexcept = 0;
  virtual Dims getTensorShape(const char* tensorName) const noexcept = 0;
  virtual DataType getTensorDataType(const char* tensorName) const noexcept = 0;
  virtual TensorLocation getTensorLocation(const char* tensorName) const noexcept = 0;
  /// Whether it is an input whose values decide shapes, or an output that `inferShapes` writes. Its
  /// location is then `kHOST`.
  virtual bool isShapeInferenceIO(const char* tensorName) const noexcept = 0;

  /// The same in every profile. The three queries about vectors give -1 for a format without them.
  virtual TensorFormat getTensorFormat(const char* tensorName,
                                       int32_t profileIndex = 0) const noexcept = 0;
  virtual const char* getTensorFormatDesc(const char* tensorName,
                                          int32_t profileIndex = 0) const noexcept = 0;
  virtual int32_t getTensorVectorizedDim(const char* tensorName,
                                         int32_t profileIndex = 0) const noexcept = 0;
  virtual int32_t getTensorBytesPerComponent(const char* tensorName,
                                             int32_t profileIndex = 0) const noexcept = 0;
  virtual int32_t getTensorComponentsPerElement(const char* tensorName,
                                                int32_t profileIndex = 0) const noexcept = 0;

  /// At least 1.
  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;
  /// Of an input. In `kMAX`, -1 is a size without a bound.
  virtual Dims getProfileShape(const char* tensorName, int32_t profileIndex,
                               OptProfileSelector select) const noexcept = 0;
  /// Of a shape input. Null if the profile has none.
  virtual const int64_t* getProfileTensorValuesV2(const char* tensorName, int32_t profileIndex,
                                                  OptProfileSelector select) const noexcept = 0;

  /// Enough for the intermediate tensors of any profile, without those whose size has no bound.
  virtual int64_t getDeviceMemorySizeV2() const noexcept = 0;
  virtual int64_t getDeviceMemorySizeForProfileV2(int32_t profileIndex) const noexcept = 0;
  virtual size_t getDeviceMemorySize() const noexcept = 0;
  /// -1 for a statistic that does not apply.
  virtual int64_t getEngineStat(EngineStat stat) const noexcept = 0;

  virtual const char* getName() const noexcept = 0;
  /// After fusion.
  virtual int32_t getNbLayers() const noexcept = 0;
  virtual int32_t getNbAuxStreams() const noexcept = 0;
  virtual TacticSources getTacticSources() const noexcept = 0;
  virtual ProfilingVerbosity getProfilingVerbosity() const noexcept = 0;
  virtual EngineCapability getEngineCapability() const noexcept = 0;
  /// Always the widest level, since an engine holds nothing for a particular GPU.
  virtual HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept = 0;
  virtual bool isRefittable() const noexcept = 0;
  virtual bool hasImplicitBatchDimension() const noexcept = 0;

  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

  /// It starts with `kEXCLUDE_WEIGHTS` if the engine was loaded stripped.
  virtual ISerializationConfig* createSerializationConfig() noexcept = 0;
  virtual IHostMemory* serializeWithConfig(ISerializationConfig& config) const noexcept = 0;

  /// The bytes of weights that can stay on the host. 0 without `kWEIGHT_STREAMING`, and on the CPU.
  virtual int64_t getStreamableWeightsSize() const noexcept = 0;
  /// How many of those bytes to keep on the device: by default all. No context may exist.
  virtual bool setWeightStreamingBudgetV2(int64_t gpuMemoryBudget) noexcept = 0;
  virtual int64_t getWeightStreamingBudgetV2() const noexcept = 0;
  /// A budget that leaves room for one context, and a tenth of the memory that is free now.
  virtual int64_t getWeightStreamingAutomaticBudget() const noexcept = 0;
  /// What each context needs for the rest to pass through. It is part of `getDeviceMemorySizeV2`.
  virtual int64_t getWeightStreamingScratchMemorySize() const noexcept = 0;
  /// TensorRT 10.0's budget includes the minimum. 0 streams nothing, and -1 chooses by itself.
  virtual bool setWeightStreamingBudget(int64_t gpuMemoryBudget) noexcept = 0;
  virtual int64_t getWeightStreamingBudget() const noexcept = 0;
  virtual int64_t getMinimumWeightStreamingBudget() const noexcept = 0;

  /// The input that an output updates in place, as a key-value cache's does. Otherwise null.
  virtual const char* getAliasedInputTensor(const char* tensorName) const noexcept = 0;
  /// Null also if a value does not fit.
  virtual const int32_t* getProfileTensorValues(const char* tensorName, int32_t profileIndex,
                                                OptProfileSelector select) const noexcept = 0;
  virtual size_t getDeviceMemorySizeForProfile(int32_t profileIndex) const noexcept = 0;
  /// Whether the network marked it with `markDebug`.
  virtual bool isDebugTensor(const char* name) const noexcept = 0;

  /// False only from a deferred deserialization until one of the next two succeeds.
  virtual bool areWeightsLoaded() const noexcept = 0;
  /// They take the plan that was deserialized; a stream has it at its position, or else at its
  /// start. Contexts stay valid. False for another plan, and if the weights are loaded already.
  virtual bool loadWeights(const void* blob, int64_t size) noexcept = 0;
  virtual bool loadWeightsAsync(IStreamReaderV2& streamReader, cudaStream_t stream) noexcept = 0;
};

enum class LayerInformationFormat : int32_t { kONELINE = 0, kJSON = 1 };
KILN_ENUM_MAX(LayerInformationFormat, 2)

/// Describes an engine's layers, in as much detail as the build's `ProfilingVerbosity` allows.
class IEngineInspector : public INoCopy {
 public:
  ~IEngineInspector() noexcept override = default;

  /// A context of the same engine adds the sizes and tactics of its latest run. Null removes it.
  virtual bool setExecutionContext(const IExecutionContext* context) noexcept = 0;
  virtual const IExecutionContext* getExecutionContext() const noexcept = 0;

  /// Null on failure. The text is valid until the next call of either.
  virtual const char* getLayerInformation(int32_t layerIndex,
                                          LayerInformationFormat format) const noexcept = 0;
  virtual const char* getEngineInformation(LayerInformationFormat format) const noexcept = 0;

  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
};

}  // namespace nvinfer1
