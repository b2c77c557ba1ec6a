#pragma once

#include <atomic>

#include "boundary/reporter.h"
#include "kiln/trt/allocators.h"
#include "kiln/trt/engine.h"
#include "plugins/loading.h"
#include "runtime/device.h"

namespace tk::api {

/// What we ask of the caller's allocators, and what CUDA's own guarantee.
constexpr size_t kDeviceAlignment = 256;

/// Calls the allocator in the order of the stream that `stream` gives at the time, or else of the
/// default stream. Empty for null.
Allocator allocator_of(nv::IGpuAllocator* allocator, std::function<Stream()> stream = {});

/// How a runtime or a builder puts engines on the device. Safe to share between threads.
class EngineLoader {
 public:
  void set_allocator(nv::IGpuAllocator* allocator) { allocator_ = allocator; }
  void set_max_threads(int count);
  int max_threads() const;
  void reset();

  /// For the caller to delete. It keeps the bytes.
  nv::ICudaEngine* load(const Bytes& bytes, const Reporter& creator, PluginPolicy plugins) const;

 private:
  std::atomic<nv::IGpuAllocator*> allocator_ = nullptr;
  std::atomic<int> threads_ = 0;
};

}  // namespace tk::api
