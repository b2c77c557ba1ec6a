#pragma once

// OpenMP's threads spin for milliseconds at each barrier. That is fastest on an idle machine, but
// on a busy one a thread spins on the very core that its partner is waiting for.

#include <chrono>

namespace tk::cpu {

/// Notes whether the calling thread had a core to itself while this lived. If it keeps not having
/// one, OpenMP's threads sleep at their barriers for a while. Results are the same either way.
class ContentionWatch {
 public:
  explicit ContentionWatch(int threads);
  ContentionWatch(const ContentionWatch&) = delete;
  ContentionWatch& operator=(const ContentionWatch&) = delete;
  ~ContentionWatch();

 private:
  int threads_;  ///< 0 if there is nothing to watch.
  std::chrono::steady_clock::time_point start_;
  std::chrono::nanoseconds cpu_at_start_{};
};

}  // namespace tk::cpu
