#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <optional>

#include "cuda/driver/resources.h"

namespace tk::cuda {

/// Lets tactics be timed in the background of a busy stream. Kernels that share the GPU cannot be
/// timed, so a trial takes a place between two runs, as if it were in their stream. Other streams
/// never wait for it. Safe to share between threads; the GPU's context must be current.
class Turns {
 public:
  /// Trials may come for as long as this is held. Until then a run pays for one atomic load.
  std::shared_ptr<void> open(const std::shared_ptr<const Gpu>& gpu);

  /// Calls `enqueue`, which puts a run on `stream`. That must not be under capture.
  void run(CUstream stream, const auto& enqueue) {
    if (timers_ == 0) return enqueue();
    const std::scoped_lock lock(mutex_);
    await_trial(stream);
    enqueue();
    mark_run(stream);
  }
  /// Lets a short burst of runs go first.
  void give_way() const;
  /// Does so, and calls `enqueue`, which puts a trial on `stream`.
  void trial(CUstream stream, const std::function<void()>& enqueue);

  /// Whether a run has come lately.
  bool is_busy() const;

 private:
  using Clock = std::chrono::steady_clock;

  void await_trial(CUstream stream);
  void mark_run(CUstream stream);

  std::atomic<int> timers_ = 0;
  std::atomic<Clock::time_point> latest_run_ = Clock::time_point();
  std::atomic<Clock::time_point> busy_since_ = Clock::time_point();
  std::mutex mutex_;
  SharedEvent run_end_;
  SharedEvent trial_end_;
  std::optional<CUstream> running_;   ///< The stream of the latest run.
  std::optional<CUstream> followed_;  ///< The stream whose run the latest trial waits for.
};

}  // namespace tk::cuda
