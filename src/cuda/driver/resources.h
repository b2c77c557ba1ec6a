#pragma once

// Owners of driver objects. Each may be made and dropped on any thread,
// with any context current, and during a stream capture.

#include <cstddef>
#include <functional>
#include <memory>

#include "cuda/driver/gpu.h"

namespace tk::cuda {

using SharedStream = std::shared_ptr<CUstream_st>;
using SharedEvent = std::shared_ptr<CUevent_st>;

/// Device memory aligned to 256 bytes; null if `size` is 0.
std::shared_ptr<void> allocate(const std::shared_ptr<const Gpu>& gpu, size_t size);
/// Page-locked host memory, which kernels can address too.
std::shared_ptr<void> allocate_pinned(const std::shared_ptr<const Gpu>& gpu, size_t size);

/// A stream that does not synchronize with the default one.
SharedStream create_stream(const std::shared_ptr<const Gpu>& gpu);

enum class EventUse { ordering, timing };
SharedEvent create_event(const std::shared_ptr<const Gpu>& gpu, EventUse use);

/// For destructors: calls `destroy` with the GPU's context current and in relaxed capture mode. It
/// reports no error, since the driver may have shut down first when the process exits.
void release(const Gpu& gpu, const std::function<void(const Driver&)>& destroy) noexcept;

/// Takes over a handle, given the function that destroys it: `own(gpu, m,
/// &Driver::cuModuleUnload)`.
template <class Object>
std::shared_ptr<Object> own(const std::shared_ptr<const Gpu>& gpu, Object* handle,
                            CUresult (*Driver::*destroy)(Object*)) {
  return {handle, [gpu, destroy](Object* object) {
            release(*gpu, [=](const Driver& cuda) { (cuda.*destroy)(object); });
          }};
}

inline CUdeviceptr device_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace tk::cuda
