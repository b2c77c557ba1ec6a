#pragma once

#include "kiln/trt/serialization.h"

namespace nvinfer1 {

/// Where a context's intermediate tensors live.
enum class ExecutionContextAllocationStrategy : int32_t {
  kSTATIC = 0,             ///< Allocated with the context, for all profiles.
  kON_PROFILE_CHANGE = 1,  ///< Allocated for a profile when it is selected.
  kUSER_MANAGED = 2,       ///< Given through `setDeviceMemoryV2`.
};
KILN_ENUM_MAX(ExecutionContextAllocationStrategy, 3)

/// When kernels are compiled for exact shapes.
enum class DynamicShapesKernelSpecializationStrategy : int32_t {
  kLAZY = 0,   ///< In the background, while generic kernels serve.
  kEAGER = 1,  ///< Before the first run of a shape.
  kNONE = 2,
};
KILN_ENUM_MAX(DynamicShapesKernelSpecializationStrategy, 3)

enum class CudaGraphStrategy : int32_t { kDISABLED = 0, kWHOLE_GRAPH_CAPTURE = 1 };
KILN_ENUM_MAX(CudaGraphStrategy, 2)

/// Compiled kernels and tactic choices. Safe to share between threads, contexts and engines.
class IRuntimeCache : public INoCopy {
 public:
  ~IRuntimeCache() noexcept override = default;
  virtual IHostMemory* serialize() const noexcept = 0;
  /// Adds a serialized cache's entries. False, and no change, if the bytes are damaged.
  virtual bool deserialize(const void* blob, size_t size) noexcept = 0;
  virtual bool reset() noexcept = 0;
};

/// Settings for the contexts that are created with it afterwards. Each getter starts with the
/// enum's first value, or null. But until the graph strategy is set, contexts replay CUDA graphs,
/// and until a cache is set, they keep their kernels in the folder that `kiln::Options` describes.
class IRuntimeConfig : public INoCopy {
 public:
  ~IRuntimeConfig() noexcept override = default;

  virtual void setExecutionContextAllocationStrategy(
      ExecutionContextAllocationStrategy strategy) noexcept = 0;
  virtual ExecutionContextAllocationStrategy getExecutionContextAllocationStrategy()
      const noexcept = 0;

  /// An empty cache, which the caller deletes.
  virtual IRuntimeCache* createRuntimeCache() const noexcept = 0;
  virtual bool setRuntimeCache(const IRuntimeCache& cache) noexcept = 0;
  virtual IRuntimeCache* getRuntimeCache() const noexcept = 0;

  virtual void setDynamicShapesKernelSpecializationStrategy(
      DynamicShapesKernelSpecializationStrategy strategy) noexcept = 0;
  virtual DynamicShapesKernelSpecializationStrategy getDynamicShapesKernelSpecializationStrategy()
      const noexcept = 0;

  virtual bool setCudaGraphStrategy(CudaGraphStrategy strategy) noexcept = 0;
  virtual CudaGraphStrategy getCudaGraphStrategy() const noexcept = 0;
};

}  // namespace nvinfer1
