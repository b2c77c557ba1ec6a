#pragma once

// What a caller implements to supply device memory, which on the CPU device is host memory.

#include "kiln/trt/tensor_types.h"

namespace nvinfer1 {

enum class AllocatorFlag : int32_t { kRESIZABLE = 0 };
KILN_ENUM_MAX(AllocatorFlag, 1)
/// One bit for each `AllocatorFlag`.
using AllocatorFlags = uint32_t;

namespace v_1_0 {

/// Must be safe to call from any thread, and must outlive all that it allocated.
class IGpuAllocator : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IGpuAllocator", 1, 0}; }
  /// Null on failure.
  virtual void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) noexcept = 0;
  virtual void* reallocate(void* /*baseAddr*/, uint64_t /*alignment*/,
                           uint64_t /*newSize*/) noexcept {
    return nullptr;
  }
  virtual bool deallocate(void* memory) noexcept = 0;
  virtual void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags,
                              cudaStream_t /*stream*/) noexcept {
    return allocate(size, alignment, flags);
  }
  virtual bool deallocateAsync(void* memory, cudaStream_t /*stream*/) noexcept {
    return deallocate(memory);
  }
};

/// For an allocator that works in stream order: the plain calls become calls on the default stream.
class IGpuAsyncAllocator : public IGpuAllocator {
 public:
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags,
                      cudaStream_t stream) noexcept override = 0;
  bool deallocateAsync(void* memory, cudaStream_t stream) noexcept override = 0;
  void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) noexcept override {
    return allocateAsync(size, alignment, flags, nullptr);
  }
  bool deallocate(void* memory) noexcept override { return deallocateAsync(memory, nullptr); }
};

/// Supplies an output's memory once its size is known. Override one of the two `reallocate` calls.
class IOutputAllocator : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IOutputAllocator", 1, 0}; }
  /// `currentMemory` is the address set for the tensor, and `size` is never 0. Null fails the run.
  virtual void* reallocateOutputAsync(const char* tensorName, void* currentMemory, uint64_t size,
                                      uint64_t alignment, cudaStream_t /*stream*/) {
    return reallocateOutput(tensorName, currentMemory, size, alignment);
  }
  /// Called in each run, before `enqueueV3` returns.
  virtual void notifyShape(const char* tensorName, const Dims& dims) noexcept = 0;
  /// Only TensorRT 10 has this, so it comes last and the library never calls it directly.
  virtual void* reallocateOutput(const char* /*tensorName*/, void* /*currentMemory*/,
                                 uint64_t /*size*/, uint64_t /*alignment*/) noexcept {
    return nullptr;
  }
};

}  // namespace v_1_0

using IGpuAllocator = v_1_0::IGpuAllocator;
using IGpuAsyncAllocator = v_1_0::IGpuAsyncAllocator;
using IOutputAllocator = v_1_0::IOutputAllocator;

}  // namespace nvinfer1
