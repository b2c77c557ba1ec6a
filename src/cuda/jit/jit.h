#pragma once

// Turns kernel source into loaded functions, on threads that the whole process shares.
// KILN_DUMP_KERNELS=DIR writes each source that is asked for into DIR.

#include <memory>

#include "cuda/driver/gpu.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/work_queue.h"

namespace tk {
class RuntimeCache;
}

namespace tk::cuda {

struct JitOptions {
  Urgency urgency = Urgency::urgent;
  std::shared_ptr<RuntimeCache> cache;  ///< Consulted and filled. May be null.
  int threads = 0;  ///< No thread is started once this many are at work; 0 is one for each core.
};

class KernelJob;

/// A kernel that is being compiled, or has been. Copies share it. With the last of them a job that
/// has not started is dropped, and a loaded function is unloaded: hold one while a graph uses it.
class Kernel {
 public:
  Kernel() = default;
  explicit Kernel(std::shared_ptr<KernelJob> job) : job_(std::move(job)) {}

  explicit operator bool() const { return job_ != nullptr; }
  /// Whether `get` would return or fail at once. Takes no lock.
  bool ready() const;
  /// The function, allowed all the dynamic shared memory that the GPU has. Waits for it, or
  /// compiles it on this thread if no other has begun; takes no lock once ready. Fails with the
  /// compiler's log.
  CUfunction get() const;
  /// Compiles it on this thread if no other has begun, and neither waits nor fails.
  void help() const;
  /// Has the machine code put in another cache too.
  void share_with(const std::shared_ptr<RuntimeCache>& cache) const;

 private:
  std::shared_ptr<KernelJob> job_;
};

/// Returns at once. Requests for one source in one context share a job for as long as it is held.
Kernel compile(const std::shared_ptr<const Gpu>& gpu, KernelSource source,
               const JitOptions& options = {});

/// Whether `cache` has the machine code, so that `compile` would only have to load it.
bool is_cached(const Gpu& gpu, const KernelSource& source, RuntimeCache& cache);

}  // namespace tk::cuda
