#include "api/tensorrt/runtime.h"

#include <dlfcn.h>

#include "api/tensorrt/engine.h"
#include "api/tensorrt/engine_loader.h"
#include "api/tensorrt/engine_validity.h"
#include "api/tensorrt/serialization.h"
#include "base/pages.h"
#include "boundary/arguments.h"
#include "format/engine_header.h"
#include "plugins/loggers.h"
#include "plugins/registry.h"
#include "runtime/engine_weights.h"

namespace tk::api {
namespace {

constexpr uint32_t kInMemory = bits(nv::TempfileControlFlag::kALLOW_IN_MEMORY_FILES);
constexpr uint32_t kNamed = bits(nv::TempfileControlFlag::kALLOW_TEMPORARY_FILES);

/// The library stays loaded, as the runtime and all that it makes need its code.
nv::IRuntime* runtime_from(const char* path, nv::ILogger& logger) {
  if (checked_text(path, "the path").empty()) fail(Fault::invalid_argument, "the path is empty");
  void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(Fault::io, "cannot load '{}': {}", path, dlerror());
  const bool is_ours = dlsym(library, "_ZN4kiln7versionEv") != nullptr;  // kiln::version()
  const auto create = reinterpret_cast<decltype(&createInferRuntime_INTERNAL)>(
      dlsym(library, "createInferRuntime_INTERNAL"));
  if (!is_ours || create == nullptr) {
    dlclose(library);
    fail(
        Fault::invalid_argument,
        "'{}' is not a Tensorkiln library. This runtime loads the engines of every earlier release",
        path);
  }
  return static_cast<nv::IRuntime*>(create(&logger, KILN_TRT_ABI_VERSION));
}

class Runtime final : public Adapter<nv::IRuntime> {
 public:
  explicit Runtime(nv::ILogger& logger)
      : Adapter("IRuntime", logger), known_logger_(logger), registry_(logger) {}

  nv::ICudaEngine* deserializeCudaEngine(const void* blob, size_t size) noexcept override {
    return attempt(nullptr, [&] {
      if (!blob) fail(Fault::invalid_argument, "the blob is null");
      return load(
          spillable_copy(past_metadata({static_cast<const char*>(blob), size}), spill_folder()));
    });
  }
  nv::ICudaEngine* deserializeCudaEngine(nv::IStreamReader& reader) noexcept override {
    const auto read = [&](void* to, int64_t size) { return reader.read(to, size); };
    return attempt(nullptr, [&] { return load(read_engine_stream(read, spill_folder())); });
  }
  nv::ICudaEngine* deserializeCudaEngine(nv::IStreamReaderV2& reader) noexcept override {
    const auto read = [&](void* to, int64_t size) { return reader.read(to, size, nullptr); };
    return attempt(nullptr, [&] { return load(read_engine_stream(read, spill_folder())); });
  }

  int64_t getEngineHeaderSize() const noexcept override { return kEngineHeaderSize; }
  nv::EngineValidity getEngineValidity(const void* blob, int64_t size,
                                       uint64_t* diagnostics) const noexcept override {
    constexpr Verdict kMalformed = {
        nv::EngineValidity::kINVALID,
        static_cast<uint64_t>(nv::EngineInvalidityDiagnostics::kMALFORMED_ENGINE)};
    const Verdict verdict = attempt(kMalformed, [&] {
      if (!blob || size < 0) {
        fail(Fault::invalid_argument, "the blob is null, or its size of {} is negative", size);
      }
      return judge_engine({static_cast<const char*>(blob), static_cast<size_t>(size)},
                          choose_device(""));
    });
    if (diagnostics) *diagnostics = verdict.diagnostics;
    return verdict.validity;
  }

  void setGpuAllocator(nv::IGpuAllocator* allocator) noexcept override {
    loader_.set_allocator(allocator);
  }
  bool setMaxThreads(int32_t count) noexcept override {
    return succeeds([&] { loader_.set_max_threads(count); });
  }
  int32_t getMaxThreads() const noexcept override { return loader_.max_threads(); }
  nv::ILogger* getLogger() const noexcept override { return &logger(); }

  int32_t getNbDLACores() const noexcept override { return 0; }
  void setDLACore(int32_t core) noexcept override {
    succeeds([&] {
      if (core >= 0) fail(Fault::unsupported, "there is no DLA; engines run on the GPU");
    });
  }
  int32_t getDLACore() const noexcept override { return -1; }

  void setEngineHostCodeAllowed(bool allowed) noexcept override { host_code_allowed_ = allowed; }
  bool getEngineHostCodeAllowed() const noexcept override { return host_code_allowed_; }

  void setTempfileControlFlags(nv::TempfileControlFlags flags) noexcept override {
    succeeds([&] {
      if ((flags & ~(kInMemory | kNamed)) != 0) {
        fail(Fault::invalid_argument, "{:#x} holds a bit that is no TempfileControlFlag", flags);
      }
      tempfile_flags_ = flags;
    });
  }
  nv::TempfileControlFlags getTempfileControlFlags() const noexcept override {
    return tempfile_flags_;
  }
  void setTemporaryDirectory(const char* path) noexcept override {
    succeeds([&] {
      if (path && !*path) fail(Fault::invalid_argument, "the path is empty; null is the default");
      const std::lock_guard lock(mutex_);
      folder_ = path ? path : "";
    });
  }
  const char* getTemporaryDirectory() const noexcept override {
    const std::lock_guard lock(mutex_);
    return folder_.empty() ? nullptr : folder_.c_str();
  }

  nv::IPluginRegistry& getPluginRegistry() noexcept override { return registry_; }
  nv::IRuntime* loadRuntime(const char* path) noexcept override {
    return attempt(nullptr, [&] { return runtime_from(path, logger()); });
  }

  void setDeferredWeightsLoading(bool defer) noexcept override { defers_weights_ = defer; }
  bool getDeferredWeightsLoading() const noexcept override { return defers_weights_; }

 private:
  Tempfiles tempfiles() const {
    const uint32_t flags = tempfile_flags_;
    const std::lock_guard lock(mutex_);
    return {(flags & kInMemory) != 0, (flags & kNamed) != 0, folder_};
  }

  std::string spill_folder() const {
    const Tempfiles allowed = tempfiles();
    if (!allowed.named) return "";
    return allowed.folder.empty() ? default_spill_folder() : allowed.folder;
  }

  nv::ICudaEngine* load(const Bytes& bytes) const {
    nv::ICudaEngine* const engine = loader_.load(
        bytes, *this,
        {.allows_host_code = host_code_allowed_, .registry = &registry_, .tempfiles = tempfiles()});
    engine_of(*engine)->weights().set_deferred(defers_weights_);
    return engine;
  }

  KnownLogger known_logger_;
  Registry registry_;
  EngineLoader loader_;
  std::atomic<uint32_t> tempfile_flags_ = kInMemory | kNamed;
  mutable std::mutex mutex_;  ///< For `folder_`.
  std::string folder_;
  std::atomic<bool> host_code_allowed_ = false;
  std::atomic<bool> defers_weights_ = false;
};

}  // namespace

nv::IRuntime* new_runtime(nv::ILogger& logger) { return new Runtime(logger); }

}  // namespace tk::api
