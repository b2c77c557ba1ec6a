#pragma once

#include <algorithm>
#include <future>

#include "cuda/executable.h"

namespace tk::cuda {

/// Routines that a thread of their own writes, and that are compiled in the background. Destroying
/// this waits for that thread, but not for the compiler. Safe to share between threads.
class PendingRoutines {
 public:
  explicit PendingRoutines(std::function<Routines()> write)
      : written_(std::async(std::launch::async, std::move(write))) {}

  /// Null until all are compiled. Fails as `write` did.
  const Routines* poll() const {
    if (written_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return nullptr;
    const Routines& routines = written_.get();
    const auto is_ready = [](const auto& routine) { return !routine || routine->ready(); };
    return std::ranges::all_of(routines, is_ready) ? &routines : nullptr;
  }

 private:
  std::shared_future<Routines> written_;
};

}  // namespace tk::cuda
