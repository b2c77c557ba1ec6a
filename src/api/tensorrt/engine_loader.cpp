#include "api/tensorrt/engine_loader.h"

#include <algorithm>
#include <thread>

#include "api/tensorrt/engine.h"
#include "cuda/driver/gpu.h"
#include "session/device_choice.h"

namespace tk::api {

namespace {

/// An engine's memory is used from many streams, so it is allocated on one of its own, which is
/// waited for. `stream` is null on the CPU, and until the device is open.
Allocator engine_allocator(nv::IGpuAllocator* allocator,
                           const std::shared_ptr<std::shared_ptr<void>>& stream) {
  if (!allocator) return {};
  const Allocator allocate = allocator_of(allocator, [stream] { return stream->get(); });
  return [allocate, stream](size_t size) {
    if (!*stream) return allocate(size);
    const cuda::RelaxedCapture relaxed;
    DeviceMemory memory = allocate(size);
    KILN_CUDA(cuStreamSynchronize, static_cast<CUstream>(stream->get()));
    return memory;
  };
}

}  // namespace

Allocator allocator_of(nv::IGpuAllocator* allocator, std::function<Stream()> stream) {
  if (!allocator) return {};
  const auto order = [stream = std::move(stream)] {
    return stream ? static_cast<cudaStream_t>(stream()) : nullptr;
  };
  return [allocator, order](size_t size) {
    void* const address =
        allocator->allocateAsync(std::max<size_t>(size, 1), kDeviceAlignment, 0, order());
    if (!address) fail(Fault::out_of_memory, "the GPU allocator gave no memory for {} bytes", size);
    DeviceMemory memory(
        address, [allocator, order](void* start) { allocator->deallocateAsync(start, order()); });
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

nv::ICudaEngine* EngineLoader::load(const Bytes& bytes, const Reporter& creator,
                                    PluginPolicy plugins) const {
  EngineFile file = read_engine(bytes);
  const auto stream = std::make_shared<std::shared_ptr<void>>();
  const DeviceOptions options =
      device_options(file.settings, {.log = creator.log(),
                                     .allocator = engine_allocator(allocator_, stream),
                                     .threads = threads_});
  const DeviceChoice choice = choose_device("");
  auto device = open_device(choice, options, Buffers::callers);
  if (options.allocator) *stream = device->create_stream();

  plugins.ordinal = choice.ordinal;
  // NOLINTNEXTLINE(modernize-make-shared): a reporter cannot be moved.
  const std::shared_ptr<Reporter> follower(
      new Reporter(creator.follower("IPluginResourceContext")));
  plugins.recorder = [follower] { return follower->recorder(); };
  return new_engine(load_engine(std::move(file), std::move(device), plugins), creator);
}

}  // namespace tk::api
