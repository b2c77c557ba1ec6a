#include "api/tensorrt/runtime.h"

#include "api/tensorrt/engine_loader.h"
#include "api/tensorrt/serialization.h"
#include "format/engine_header.h"

namespace tk::api {
namespace {

using Diagnostics = nv::EngineInvalidityDiagnostics;

uint64_t diagnose(HeaderStatus status) {
  if (status == HeaderStatus::valid) return 0;
  const bool is_sound = status == HeaderStatus::newer || status == HeaderStatus::nvidia;
  return static_cast<uint64_t>(is_sound ? Diagnostics::kVERSION_MISMATCH
                                        : Diagnostics::kMALFORMED_ENGINE);
}

class Runtime final : public Adapter<nv::IRuntime> {
 public:
  explicit Runtime(nv::ILogger& logger) : Adapter("IRuntime", logger) {}

  nv::ICudaEngine* deserializeCudaEngine(const void* blob, size_t size) noexcept override {
    return attempt(nullptr, [&] {
      if (!blob) fail(Fault::invalid_argument, "the blob is null");
      return loader_.load(Bytes::copy(blob, size), *this);
    });
  }
  nv::ICudaEngine* deserializeCudaEngine(nv::IStreamReader& reader) noexcept override {
    const auto read = [&](void* to, int64_t size) { return reader.read(to, size); };
    return attempt(nullptr, [&] { return loader_.load(read_engine_stream(read), *this); });
  }
  nv::ICudaEngine* deserializeCudaEngine(nv::IStreamReaderV2& reader) noexcept override {
    const auto read = [&](void* to, int64_t size) { return reader.read(to, size, nullptr); };
    return attempt(nullptr, [&] { return loader_.load(read_engine_stream(read), *this); });
  }

  int64_t getEngineHeaderSize() const noexcept override { return kEngineHeaderSize; }
  nv::EngineValidity getEngineValidity(const void* blob, int64_t size,
                                       uint64_t* diagnostics) const noexcept override {
    const uint64_t found = attempt(diagnose(HeaderStatus::foreign), [&] {
      if (!blob || size < 0) {
        fail(Fault::invalid_argument, "the blob is null, or its size of {} is negative", size);
      }
      return diagnose(check_header({static_cast<const char*>(blob), static_cast<size_t>(size)}));
    });
    if (diagnostics) *diagnostics = found;
    return found == 0 ? nv::EngineValidity::kVALID : nv::EngineValidity::kINVALID;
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

 private:
  EngineLoader loader_;
  std::atomic<bool> host_code_allowed_ = false;
};

}  // namespace

nv::IRuntime* new_runtime(nv::ILogger& logger) { return new Runtime(logger); }

}  // namespace tk::api
