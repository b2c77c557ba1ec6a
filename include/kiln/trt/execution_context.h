#pragma once

#include "kiln/trt/allocators.h"
#include "kiln/trt/engine_settings.h"
#include "kiln/trt/reporting.h"

namespace nvinfer1 {

class ICudaEngine;
class IRuntimeConfig;

/// The state of a sequence of runs, for one thread at a time. A call that fails logs why, and
/// leaves the context usable. On the CPU device addresses are host addresses, and runs wait.
class IExecutionContext : public INoCopy {
 public:
  ~IExecutionContext() noexcept override = default;

  /// Every input needs its shape and an address, and every output an address or an allocator.
  virtual bool enqueueV3(cudaStream_t stream) noexcept = 0;
  /// Takes one address for each of the engine's tensors, in their order, runs and waits.
  virtual bool executeV2(void* const* bindings) noexcept = 0;
  /// Whether `enqueueV3` never waits, so that the caller can capture it in a CUDA graph.
  virtual bool isStreamCapturable(cudaStream_t stream) const noexcept = 0;

  /// Every context starts on profile 0. A change forgets the input shapes.
  virtual bool setOptimizationProfileAsync(int32_t profileIndex, cudaStream_t stream) noexcept = 0;
  virtual int32_t getOptimizationProfile() const noexcept = 0;

  /// Not needed where the profile allows only one shape.
  virtual bool setInputShape(const char* tensorName, const Dims& dims) noexcept = 0;
  /// A size reads -1 until it is known, which for one that depends on data is after a run.
  virtual Dims getTensorShape(const char* tensorName) const noexcept = 0;
  /// In elements, which in a vectorized format are vectors. `nbDims` is -1 until the shape is
  /// known.
  virtual Dims getTensorStrides(const char* tensorName) const noexcept = 0;
  /// 0 if all shapes follow, -1 on an error, or else the number of inputs that are unspecified, of
  /// which the first `nbMaxNames` are named. Writes the shape outputs that have an address.
  virtual int32_t inferShapes(int32_t nbMaxNames, const char** tensorNames) noexcept = 0;
  virtual bool allInputDimensionsSpecified() const noexcept = 0;
  /// Whether every shape input has an address.
  virtual bool allInputShapesSpecified() const noexcept = 0;
  /// In bytes, for the present input shapes. -1 if they are not set or there is no bound.
  virtual int64_t getMaxOutputSize(const char* tensorName) const noexcept = 0;

  /// Aligned to the element type at least. Null unsets the address.
  virtual bool setTensorAddress(const char* tensorName, void* data) noexcept = 0;
  virtual bool setInputTensorAddress(const char* tensorName, const void* data) noexcept = 0;
  virtual bool setOutputTensorAddress(const char* tensorName, void* data) noexcept = 0;
  virtual const void* getTensorAddress(const char* tensorName) const noexcept = 0;
  virtual void* getOutputTensorAddress(const char* tensorName) const noexcept = 0;
  /// It is asked in each run, even if the output has an address. Null unsets it.
  virtual bool setOutputAllocator(const char* tensorName,
                                  IOutputAllocator* outputAllocator) noexcept = 0;
  virtual IOutputAllocator* getOutputAllocator(const char* tensorName) const noexcept = 0;

  /// The bytes that intermediate tensors need for the present input shapes, or 0 on an error.
  virtual size_t updateDeviceMemorySizeForShapes() noexcept = 0;
  /// The caller's memory for them, aligned to 256. A run that needs more than `size` fails.
  virtual void setDeviceMemoryV2(void* memory, int64_t size) noexcept = 0;
  /// The same, trusting that it is enough.
  virtual void setDeviceMemory(void* memory) noexcept = 0;
  /// For intermediate tensors whose size depends on data or has no bound. A run that uses it waits,
  /// and frees all that it took. Null unsets it.
  virtual bool setTemporaryStorageAllocator(IGpuAllocator* allocator) noexcept = 0;
  virtual IGpuAllocator* getTemporaryStorageAllocator() const noexcept = 0;

  /// Each run records the event once its inputs may be overwritten. Null unsets it.
  virtual bool setInputConsumedEvent(cudaEvent_t event) noexcept = 0;
  virtual cudaEvent_t getInputConsumedEvent() const noexcept = 0;
  /// For later runs: distinct streams, none the default one. The context has its own for the rest
  /// of the engine's `getNbAuxStreams`.
  virtual void setAuxStreams(cudaStream_t* auxStreams, int32_t nbStreams) noexcept = 0;
  /// Changes nothing: it concerns only `executeV2`, which waits in any case.
  virtual void setDebugSync(bool sync) noexcept = 0;
  virtual bool getDebugSync() const noexcept = 0;

  /// With a profiler, each run times its layers and waits. Null unsets it.
  virtual void setProfiler(IProfiler* profiler) noexcept = 0;
  virtual IProfiler* getProfiler() const noexcept = 0;
  /// If false, `enqueueV3` keeps its times for `reportToProfiler`.
  virtual void setEnqueueEmitsProfile(bool enqueueEmitsProfile) noexcept = 0;
  virtual bool getEnqueueEmitsProfile() const noexcept = 0;
  virtual bool reportToProfiler() const noexcept = 0;

  virtual const ICudaEngine& getEngine() const noexcept = 0;
  /// The one that it was created with, or else one that the context owns.
  virtual IRuntimeConfig* getRuntimeConfig() const noexcept = 0;
  virtual void setName(const char* name) noexcept = 0;
  virtual const char* getName() const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

  /// The bytes of L2 cache in which intermediate tensors may persist; 0 by default. The caller sets
  /// them aside, with `cudaLimitPersistingL2CacheSize`.
  virtual void setPersistentCacheLimit(size_t size) noexcept = 0;
  virtual size_t getPersistentCacheLimit() const noexcept = 0;
  /// Starts at the engine's `getProfilingVerbosity`, and cannot be raised above it.
  virtual bool setNvtxVerbosity(ProfilingVerbosity verbosity) noexcept = 0;
  virtual ProfilingVerbosity getNvtxVerbosity() const noexcept = 0;
  /// Fails unless it is null, as an engine runs on one GPU.
  virtual bool setCommunicator(void* communicator) noexcept = 0;

  /// It is given each debug tensor that is turned on, once a run has computed it. Null unsets it.
  virtual bool setDebugListener(IDebugListener* listener) noexcept = 0;
  virtual IDebugListener* getDebugListener() noexcept = 0;
  /// For the tensors that `markDebug` marked.
  virtual bool setTensorDebugState(const char* name, bool flag) noexcept = 0;
  virtual bool getDebugState(const char* name) const noexcept = 0;
  virtual bool setAllTensorsDebugState(bool flag) noexcept = 0;
  /// For those that `markUnfusedTensorsAsDebugTensors` marked.
  virtual bool setUnfusedTensorsDebugState(bool flag) noexcept = 0;
  virtual bool getUnfusedTensorsDebugState() const noexcept = 0;
};

}  // namespace nvinfer1
