#include "api/binary/trt_10.h"

#include <map>
#include <mutex>

namespace tk::api::trt_10 {
namespace {

// Each of these has the layout of `Face`, and passes its calls to a `Target`.

template <class Face, class Target>
struct LoggerTwin final : Face {
  explicit LoggerTwin(Target* logger) : target(logger) {}
  void log(nv::ILogger::Severity severity, const char* message) noexcept override {
    target->log(severity, message);
  }
  Target* target;
};

template <class Face, class Target>
struct ProfilerTwin final : Face {
  explicit ProfilerTwin(Target* profiler) : target(profiler) {}
  void reportLayerTime(const char* layer, float milliseconds) noexcept override {
    target->reportLayerTime(layer, milliseconds);
  }
  Target* target;
};

template <class Face, class Target>
struct AllocatorTwin final : Face {
  explicit AllocatorTwin(Target* allocator) : target(allocator) {}
  nv::InterfaceInfo getInterfaceInfo() const noexcept override {
    return target->getInterfaceInfo();
  }
  void* reallocateOutput(const char* tensor, void* current, uint64_t size,
                         uint64_t alignment) noexcept override {
    return reallocateOutputAsync(tensor, current, size, alignment, nullptr);
  }
  void* reallocateOutputAsync(const char* tensor, void* current, uint64_t size, uint64_t alignment,
                              cudaStream_t stream) override {
    return target->reallocateOutputAsync(tensor, current, size, alignment, stream);
  }
  void notifyShape(const char* tensor, const nv::Dims& dims) noexcept override {
    target->notifyShape(tensor, dims);
  }
  Target* target;
};

std::mutex twins_mutex;

template <class From, class To>
std::map<From*, To*>& twins() {
  static auto& all = *new std::map<From*, To*>;  // Plugins log from their static destructors.
  return all;
}

/// Nothing tells us when the caller's object goes, so a twin is never freed. It holds only the
/// address, and so serves the next object there too.
template <class Face, class Twin, class Target>
Face* twin_of(Target* target) {
  if (!target) return nullptr;
  const std::lock_guard lock(twins_mutex);
  Face*& twin = twins<Target, Face>()[target];
  if (!twin) {
    twin = new Twin(target);
    twins<Face, Target>()[twin] = target;
  }
  return twin;
}

template <class Face, template <class, class> class Twin, class Target>
Face* as(Target* target) {
  return twin_of<Face, Twin<Face, Target>>(target);
}

}  // namespace

nv::ILogger* ours(ILogger* logger) { return as<nv::ILogger, LoggerTwin>(logger); }
ILogger* theirs(nv::ILogger* logger) { return as<ILogger, LoggerTwin>(logger); }

nv::IProfiler* ours(IProfiler* profiler) { return as<nv::IProfiler, ProfilerTwin>(profiler); }
IProfiler* theirs(nv::IProfiler* profiler) { return as<IProfiler, ProfilerTwin>(profiler); }

nv::IOutputAllocator* ours(IOutputAllocator* allocator) {
  return as<nv::IOutputAllocator, AllocatorTwin>(allocator);
}
IOutputAllocator* theirs(nv::IOutputAllocator* allocator) {
  return as<IOutputAllocator, AllocatorTwin>(allocator);
}

PluginRegistry* theirs(nv::IPluginRegistry* registry) {
  return twin_of<PluginRegistry, PluginRegistry>(registry);
}

}  // namespace tk::api::trt_10
