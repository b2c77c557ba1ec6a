#include "api/tensorrt/runtime_config.h"

#include <array>
#include <atomic>
#include <mutex>
#include <optional>

#include "api/tensorrt/serialization.h"
#include "boundary/arguments.h"
#include "runtime/runtime_cache.h"

namespace tk::api {
namespace {

using SpecializationStrategy = nv::DynamicShapesKernelSpecializationStrategy;

// In the order of TensorRT's enums.
constexpr std::array kArenas = {ArenaStrategy::reserved, ArenaStrategy::per_profile,
                                ArenaStrategy::caller};
constexpr std::array kSpecializations = {Specialization::lazy, Specialization::eager,
                                         Specialization::none};

class CacheAdapter final : public nv::IRuntimeCache {
 public:
  explicit CacheAdapter(const Reporter& creator) : reporter_(creator.follower("IRuntimeCache")) {}

  const std::shared_ptr<RuntimeCache>& cache() const { return cache_; }

  nv::IHostMemory* serialize() const noexcept override {
    return reporter_.attempt(nullptr, [&] {
      const std::string bytes = cache_->serialize();
      return new_host_memory(Bytes::copy(bytes.data(), bytes.size()));
    });
  }
  bool deserialize(const void* blob, size_t size) noexcept override {
    return reporter_.succeeds([&] {
      if (!blob) fail(Fault::invalid_argument, "the blob is null");
      cache_->merge({static_cast<const char*>(blob), size});
    });
  }
  bool reset() noexcept override {
    return reporter_.succeeds([&] { cache_->reset(); });
  }

 private:
  Reporter reporter_;
  std::shared_ptr<RuntimeCache> cache_ = std::make_shared<RuntimeCache>();
};

class RuntimeConfig final : public nv::IRuntimeConfig {
 public:
  RuntimeConfig(const Reporter& creator, AllocationStrategy allocation)
      : reporter_(creator.follower("IRuntimeConfig")), allocation_(checked_enum(allocation)) {}

  ContextOptions context_options() const {
    ContextOptions options;
    options.arena = kArenas[static_cast<size_t>(allocation_.load())];
    options.programs.specialization = kSpecializations[static_cast<size_t>(specialization_.load())];
    const std::lock_guard lock(mutex_);
    // What the caller has left unsaid is as fast as in kiln.h, whatever the getters say.
    options.programs.cuda_graphs = graphs_ != nv::CudaGraphStrategy::kDISABLED;
    options.programs.cache =
        cache_ ? cache_ : std::make_shared<RuntimeCache>(default_cache_folder());
    return options;
  }

  void setExecutionContextAllocationStrategy(AllocationStrategy strategy) noexcept override {
    reporter_.succeeds([&] { allocation_ = checked_enum(strategy); });
  }
  AllocationStrategy getExecutionContextAllocationStrategy() const noexcept override {
    return allocation_;
  }

  nv::IRuntimeCache* createRuntimeCache() const noexcept override {
    return reporter_.attempt(nullptr, [&] { return new CacheAdapter(reporter_); });
  }
  bool setRuntimeCache(const nv::IRuntimeCache& cache) noexcept override {
    const std::lock_guard lock(mutex_);
    cache_ = static_cast<const CacheAdapter&>(cache).cache();
    cache_handle_ = const_cast<nv::IRuntimeCache*>(&cache);
    return true;
  }
  nv::IRuntimeCache* getRuntimeCache() const noexcept override { return cache_handle_; }

  void setDynamicShapesKernelSpecializationStrategy(
      SpecializationStrategy strategy) noexcept override {
    reporter_.succeeds([&] { specialization_ = checked_enum(strategy); });
  }
  SpecializationStrategy getDynamicShapesKernelSpecializationStrategy() const noexcept override {
    return specialization_;
  }

  bool setCudaGraphStrategy(nv::CudaGraphStrategy strategy) noexcept override {
    return reporter_.succeeds([&] {
      const std::lock_guard lock(mutex_);
      graphs_ = checked_enum(strategy);
    });
  }
  nv::CudaGraphStrategy getCudaGraphStrategy() const noexcept override {
    const std::lock_guard lock(mutex_);
    return graphs_.value_or(nv::CudaGraphStrategy::kDISABLED);
  }

 private:
  Reporter reporter_;
  std::atomic<AllocationStrategy> allocation_;
  std::atomic<SpecializationStrategy> specialization_ = SpecializationStrategy::kLAZY;
  std::atomic<nv::IRuntimeCache*> cache_handle_ = nullptr;
  mutable std::mutex mutex_;
  std::optional<nv::CudaGraphStrategy> graphs_;
  std::shared_ptr<RuntimeCache> cache_;  ///< Outlives its handle, should the caller delete that.
};

}  // namespace

std::unique_ptr<nv::IRuntimeConfig> make_runtime_config(const Reporter& creator,
                                                        AllocationStrategy allocation) {
  return std::make_unique<RuntimeConfig>(creator, allocation);
}

ContextOptions context_options_of(const nv::IRuntimeConfig& config) {
  return static_cast<const RuntimeConfig&>(config).context_options();
}

}  // namespace tk::api
