#pragma once

#include "kiln/trt/engine.h"

namespace nvinfer1 {

/// Replaces the weights of a refittable engine. Used by one thread at a time.
///
/// Weights are borrowed, and stay set from one refit to the next until they are unset. A method
/// that lists things returns how many there are, and writes the first `size` to each array that is
/// not null. The names that it gives live as long as the engine.
class IRefitter : public INoCopy {
 public:
  ~IRefitter() noexcept override = default;

  /// Each of these fails unless the type and the count are those of the prototype.
  virtual bool setWeights(const char* layerName, WeightsRole role, Weights weights) noexcept = 0;
  virtual bool setNamedWeights(const char* name, Weights weights) noexcept = 0;
  virtual bool setNamedWeights(const char* name, Weights weights,
                               TensorLocation location) noexcept = 0;
  /// False if they were not set.
  virtual bool unsetNamedWeights(const char* weightsName) noexcept = 0;
  /// As they were set. Otherwise an error, with null weights and `kHOST`.
  virtual Weights getNamedWeights(const char* weightsName) const noexcept = 0;
  virtual TensorLocation getWeightsLocation(const char* weightsName) const noexcept = 0;
  /// The type and the count, without values. The count is -1 for an unknown name.
  virtual Weights getWeightsPrototype(const char* weightsName) const noexcept = 0;

  /// All that can be replaced.
  virtual int32_t getAll(int32_t size, const char** layerNames, WeightsRole* roles) noexcept = 0;
  virtual int32_t getAllWeights(int32_t size, const char** weightsNames) noexcept = 0;
  /// Those that must be set too: what a stripped engine lacks, or else what the engine has folded
  /// together with the ones that are set.
  virtual int32_t getMissing(int32_t size, const char** layerNames,
                             WeightsRole* roles) noexcept = 0;
  virtual int32_t getMissingWeights(int32_t size, const char** weightsNames) noexcept = 0;

  /// No run of the engine may be in flight. Contexts and captured graphs stay valid, and a failure
  /// leaves the old weights in force.
  virtual bool refitCudaEngine() noexcept = 0;
  /// The same, in the order of a stream that may have runs in flight. When it returns, all weights
  /// have been read.
  virtual bool refitCudaEngineAsync(cudaStream_t stream) noexcept = 0;

  /// Whether a refit warns of weights that overflow half precision. By default it does.
  virtual void setWeightsValidation(bool weightsValidation) noexcept = 0;
  virtual bool getWeightsValidation() const noexcept = 0;
  /// For folding the new weights. By default 1.
  virtual bool setMaxThreads(int32_t maxThreads) noexcept = 0;
  virtual int32_t getMaxThreads() const noexcept = 0;

  /// An engine keeps no dynamic ranges. So the list is empty, and the others are errors that give
  /// false or NaN.
  virtual int32_t getTensorsWithDynamicRange(int32_t size,
                                             const char** tensorNames) const noexcept = 0;
  virtual bool setDynamicRange(const char* tensorName, float min, float max) noexcept = 0;
  virtual float getDynamicRangeMin(const char* tensorName) const noexcept = 0;
  virtual float getDynamicRangeMax(const char* tensorName) const noexcept = 0;

  virtual ILogger* getLogger() const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
};

}  // namespace nvinfer1

extern "C" TENSORRTAPI void* createInferRefitter_INTERNAL(void* engine, void* logger,
                                                          int32_t version) noexcept;

namespace nvinfer1 {

/// Null if the engine is not refittable.
static inline IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  return static_cast<IRefitter*>(
      createInferRefitter_INTERNAL(&engine, &logger, KILN_TRT_ABI_VERSION));
}

}  // namespace nvinfer1
