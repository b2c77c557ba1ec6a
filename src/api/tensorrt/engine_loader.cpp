#include "api/tensorrt/engine_loader.h"

#include <algorithm>
#include <thread>

#include "api/device_choice.h"
#include "api/tensorrt/engine.h"

namespace tk::api {

Allocator allocator_of(nv::IGpuAllocator* allocator) {
  if (!allocator) return {};
  return [allocator](size_t size) {
    void* const address = allocator->allocate(std::max<size_t>(size, 1), kDeviceAlignment, 0);
    if (!address) fail(Fault::out_of_memory, "the GPU allocator gave no memory for {} bytes", size);
    DeviceMemory memory(address, [allocator](void* start) { allocator->deallocate(start); });
    if (reinterpret_cast<uintptr_t>(address) % kDeviceAlignment != 0) {
      fail(Fault::invalid_argument, "the GPU allocator gave {}, which is not aligned to {} bytes",
           address, kDeviceAlignment);
    }
    return memory;
  };
}

void EngineLoader::set_max_threads(int count) {
  if (count < 1) fail(Fault::invalid_argument, "the count is {}, but must be at least 1", count);
  threads_ = count;
}

int EngineLoader::max_threads() const {
  const int count = threads_;
  return count > 0 ? count : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void EngineLoader::reset() {
  allocator_ = nullptr;
  threads_ = 0;
}

nv::ICudaEngine* EngineLoader::load(const Bytes& bytes, const Reporter& creator) const {
  EngineFile file = read_engine(bytes);
  const DeviceOptions options = device_options(
      file.settings,
      {.log = creator.log(), .allocator = allocator_of(allocator_), .threads = threads_});
  auto device = open_device(choose_device(""), options, Buffers::callers);
  return new_engine(std::make_shared<Engine>(std::move(file), std::move(device)), creator);
}

}  // namespace tk::api
