#include "cuda/driver/resources.h"

#include "base/error.h"

namespace tk::cuda {

std::shared_ptr<void> allocate(const std::shared_ptr<const Gpu>& gpu, size_t size) {
  if (size == 0) return nullptr;
  const ContextScope scope(*gpu);
  const RelaxedCapture relaxed;
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, size);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    size_t free = 0;
    size_t total = 0;
    KILN_CUDA(cuMemGetInfo, &free, &total);
    fail(Fault::out_of_memory, "cannot allocate {} MiB on {}: {} of its {} MiB are free",
         ((size - 1) >> 20) + 1, gpu->name, free >> 20, total >> 20);
  }
  check(result, "cuMemAlloc");
  return {reinterpret_cast<void*>(address), [gpu](void* memory) {
            release(*gpu, [=](const Driver& cuda) { cuda.cuMemFree(device_address(memory)); });
          }};
}

std::shared_ptr<void> allocate_pinned(const std::shared_ptr<const Gpu>& gpu, size_t size) {
  if (size == 0) return nullptr;
  const ContextScope scope(*gpu);
  const RelaxedCapture relaxed;
  void* memory = nullptr;
  KILN_CUDA(cuMemAllocHost, &memory, size);
  return own(gpu, memory, &Driver::cuMemFreeHost);
}

SharedStream create_stream(const std::shared_ptr<const Gpu>& gpu) {
  const ContextScope scope(*gpu);
  const RelaxedCapture relaxed;
  CUstream stream = nullptr;
  KILN_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return own(gpu, stream, &Driver::cuStreamDestroy);
}

SharedEvent create_event(const std::shared_ptr<const Gpu>& gpu, EventUse use) {
  const ContextScope scope(*gpu);
  const RelaxedCapture relaxed;
  CUevent event = nullptr;
  KILN_CUDA(cuEventCreate, &event,
            use == EventUse::timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
  return own(gpu, event, &Driver::cuEventDestroy);
}

void release(const Gpu& gpu, const std::function<void(const Driver&)>& destroy) noexcept {
  try {
    const ContextScope scope(gpu);
    const RelaxedCapture relaxed(*gpu.driver);
    destroy(*gpu.driver);
  } catch (const std::exception&) {
    return;  // The context is gone, and the object with it.
  }
}

}  // namespace tk::cuda
