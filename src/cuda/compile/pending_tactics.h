#pragma once

#include <algorithm>
#include <future>

#include "cuda/run/executable.h"

namespace tk::cuda {

/// CompiledTactics that a thread of their own writes, and that are compiled in the background.
/// Destroying this waits for that thread, but not for the compiler. Safe to share between threads.
class PendingTactics {
 public:
  explicit PendingTactics(std::function<CompiledTactics()> write)
      : written_(std::async(std::launch::async, std::move(write))) {}

  /// Null until all are compiled. Fails as `write` did.
  const CompiledTactics* poll() const {
    if (written_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return nullptr;
    const CompiledTactics& tactics = written_.get();
    const auto is_ready = [](const auto& tactic) { return !tactic || tactic->ready(); };
    return std::ranges::all_of(tactics, is_ready) ? &tactics : nullptr;
  }

 private:
  std::shared_future<CompiledTactics> written_;
};

}  // namespace tk::cuda
