#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>

#include "kiln/kiln.h"
#include "runtime/context.h"

namespace tk::api {

/// The mutex by which a session's calls take turns. Where it was held at a fork, the child has half
/// of a call and no thread to finish it, so there `lock` fails rather than waits for ever.
class Turn {
 public:
  Turn();

  /// Calls `poll`, which may throw, now and then while it waits.
  void lock(const std::function<void()>& poll = {});
  void unlock() { mutex_.unlock(); }

  /// Of the call that holds the turn. Any thread may cancel.
  void cancel() { is_cancelled_ = true; }
  bool is_cancelled() const { return is_cancelled_; }

 private:
  std::timed_mutex mutex_;
  std::atomic<pid_t> process_;  ///< The last in which the mutex was taken.
  std::atomic<bool> is_cancelled_ = false;
};

/// Holds the turn for one call, and ends the context's runs by `Turn::cancel` and by the limits.
class LimitedTurn {
 public:
  LimitedTurn(Turn& turn, Context& context, const kiln::RunLimits& limits);
  LimitedTurn(const LimitedTurn&) = delete;
  LimitedTurn& operator=(const LimitedTurn&) = delete;
  ~LimitedTurn();

 private:
  using Clock = std::chrono::steady_clock;

  void check_limits();

  Turn& turn_;
  Context& context_;
  const kiln::RunLimits& limits_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_asked_ = start_;
};

}  // namespace tk::api
