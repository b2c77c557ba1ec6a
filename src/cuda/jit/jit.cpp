#include "cuda/jit/jit.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/file.h"
#include "cuda/driver/resources.h"
#include "runtime/runtime_cache.h"

namespace tk::cuda {

class KernelJob final : public Task {
 public:
  KernelJob(std::shared_ptr<const Gpu> gpu, KernelSource source, const Digest& key)
      : gpu_(std::move(gpu)), source_(std::move(source)), key_(key) {}

  /// Has the image put in `cache`, now or once there is one.
  void share_with(const std::shared_ptr<RuntimeCache>& cache) {
    std::unique_lock lock(mutex_);
    if (!done_) {
      if (std::find(caches_.begin(), caches_.end(), cache) == caches_.end())
        caches_.push_back(cache);
      return;
    }
    lock.unlock();
    if (!error_) publish(*cache);
  }

  void run() noexcept override {
    if (started_.exchange(true)) return;
    std::unique_lock lock(mutex_);
    try {
      const auto caches = caches_;
      lock.unlock();
      build(caches);
      lock.lock();
      for (const auto& cache : caches_) publish(*cache);
    } catch (...) {
      error_ = std::current_exception();
    }
    if (!lock.owns_lock()) lock.lock();
    caches_.clear();
    done_ = true;
    finished_.notify_all();
  }

  bool done() const { return done_; }
  bool failed() const { return done_ && error_; }

  CUfunction wait() {
    if (!done_) {
      run();
      std::unique_lock lock(mutex_);
      finished_.wait(lock, [this] { return done(); });
    }
    if (error_) std::rethrow_exception(error_);
    return function_;
  }

 private:
  void build(const std::vector<std::shared_ptr<RuntimeCache>>& caches) {
    const ContextScope scope(*gpu_);
    const RelaxedCapture relaxed;
    for (const auto& cache : caches) {
      const std::optional<Bytes> cached = cache->find(key_);
      if (cached && try_load(cached->view())) return;
    }
    load(compiler_.compile(source_, architecture(*gpu_)));
  }

  /// A cached image that the driver rejects is compiled again, and replaced.
  bool try_load(std::string_view image) {
    try {
      load(std::string(image));
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void load(std::string image) {
    module_ = nullptr;
    image_ = std::move(image);
    CUmodule module = nullptr;
    KILN_CUDA(cuModuleLoadData, &module, image_.data());
    module_ = own(gpu_, module, &Driver::cuModuleUnload);
    KILN_CUDA(cuModuleGetFunction, &function_, module, source_.name.c_str());

    int static_size = 0;
    KILN_CUDA(cuFuncGetAttribute, &static_size, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_);
    KILN_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
              gpu_->shared_per_block - static_size);
  }

  void publish(RuntimeCache& cache) const {
    const std::optional<Bytes> present = cache.find(key_);
    if (!present || present->view() != image_) cache.insert(key_, image_);
  }

  const std::shared_ptr<const Gpu> gpu_;
  const KernelSource source_;
  const Digest key_;
  const Compiler& compiler_ = compiler();

  std::atomic<bool> started_ = false;
  std::atomic<bool> done_ = false;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::vector<std::shared_ptr<RuntimeCache>> caches_;

  // Written by the one thread that runs the job, and read once it is done.
  std::string image_;
  std::shared_ptr<CUmod_st> module_;
  CUfunction function_ = nullptr;
  std::exception_ptr error_;
};

namespace {

/// The jobs that somebody holds.
class Jobs {
 public:
  std::shared_ptr<KernelJob> find_or_add(const std::shared_ptr<const Gpu>& gpu, KernelSource source,
                                         const Digest& key) {
    const std::scoped_lock lock(mutex_);
    if (jobs_.size() >= sweep_at_) {
      std::erase_if(jobs_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = 2 * jobs_.size() + 64;
    }
    std::weak_ptr<KernelJob>& slot = jobs_[{gpu->context, key}];
    std::shared_ptr<KernelJob> job = slot.lock();
    // A failure may have been for want of memory, so it is not handed on.
    if (!job || job->failed())
      slot = job = std::make_shared<KernelJob>(gpu, std::move(source), key);
    return job;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<CUcontext, Digest>, std::weak_ptr<KernelJob>> jobs_;
  size_t sweep_at_ = 0;
};

void dump(const KernelSource& source) {
  const char* folder = secure_getenv("KILN_DUMP_KERNELS");
  if (folder == nullptr || *folder == '\0') return;
  mkdir(folder, 0777);
  const std::string tag = to_string(digest(source.text)).substr(0, 8);
  write_file(str("{}/{}-{}.cu", folder, source.name.substr(0, 200), tag), source.text);
}

}  // namespace

bool Kernel::ready() const { return job_ && job_->done(); }

void Kernel::help() const {
  if (job_) job_->run();
}

CUfunction Kernel::get() const {
  KILN_ASSERT(job_);
  return job_->wait();
}

void Kernel::share_with(const std::shared_ptr<RuntimeCache>& cache) const {
  if (job_) job_->share_with(cache);
}

Kernel compile(const std::shared_ptr<const Gpu>& gpu, KernelSource source,
               const JitOptions& options) {
  static Jobs* const jobs = new Jobs;
  dump(source);
  const Digest key = image_key(compiler(), source, architecture(*gpu));
  std::shared_ptr<KernelJob> job = jobs->find_or_add(gpu, std::move(source), key);
  if (options.cache) job->share_with(options.cache);
  // A job runs once however often it is queued, so queuing it again can only bring it forward.
  if (!job->done()) submit(job, options.urgency, options.threads);
  return Kernel(std::move(job));
}

bool is_cached(const Gpu& gpu, const KernelSource& source, RuntimeCache& cache) {
  return cache.find(image_key(compiler(), source, architecture(gpu))).has_value();
}

}  // namespace tk::cuda
