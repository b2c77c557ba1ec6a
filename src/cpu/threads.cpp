#include "cpu/threads.h"

#include <algorithm>
#include <exception>

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

namespace tk::cpu {
namespace {

constexpr int64_t kLeastSharedCost = 16384;

int64_t workers(const host::Kernel& kernel, int threads) {
  const bool small = kernel.tasks <= kLeastSharedCost / std::max<int64_t>(kernel.task_cost, 1);
  return small ? 1 : std::min<int64_t>(kernel.tasks, threads);
}

size_t scratch_stride(const host::Kernel& kernel) { return (kernel.scratch_size + 63) / 64 * 64; }

}  // namespace

#ifdef _OPENMP
int thread_count(int wanted) { return wanted > 0 ? wanted : omp_get_max_threads(); }
ThreadScope::ThreadScope(int threads) : previous_(omp_get_max_threads()), watch_(threads) {
  // A forked child would wait for ever on a team that it has not inherited, so the team ends first.
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
  omp_set_num_threads(threads);
}
ThreadScope::~ThreadScope() { omp_set_num_threads(previous_); }
#else
int thread_count(int /*wanted*/) { return 1; }
ThreadScope::ThreadScope(int threads) : previous_(threads), watch_(1) {}
ThreadScope::~ThreadScope() = default;
#endif

size_t total_scratch(const host::Kernel& kernel, int threads) {
  return scratch_stride(kernel) * workers(kernel, threads);
}

void run_kernel(const host::Kernel& kernel, const host::Call& call, int threads) {
  const int64_t parts = workers(kernel, threads);
  if (parts == 1) return kernel.run(call, 0, kernel.tasks);
  std::exception_ptr failure;
  int64_t failed_part = parts;
  // The team keeps its size even for fewer parts, because OpenMP allocates when that changes.
#ifdef _OPENMP
#pragma omp parallel for schedule(static) num_threads(threads)
#endif
  for (int64_t part = 0; part < parts; ++part) {
    try {
      kernel.run({call.inputs, call.result, call.scratch + part * scratch_stride(kernel)},
                 kernel.tasks * part / parts, kernel.tasks * (part + 1) / parts);
    } catch (...) {
#ifdef _OPENMP
#pragma omp critical
#endif
      if (part < failed_part) {
        failure = std::current_exception();
        failed_part = part;
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tk::cpu
