#include "session/turn.h"

#include <unistd.h>

#include "base/error.h"

namespace tk::api {
namespace {

/// Soon enough for a person, and rare enough for a callback that takes Python's lock.
constexpr std::chrono::milliseconds kAskEvery(50);

[[noreturn]] void end_run(std::string reason) {
  kiln::Error(kiln::ErrorCode::cancelled, std::move(reason)).raise();
}

}  // namespace

Turn::Turn() : process_(getpid()) {}

void Turn::lock(const std::function<void()>& poll) {
  // By the system's clock, since ThreadSanitizer does not know the call that takes another.
  while (!mutex_.try_lock_until(std::chrono::system_clock::now() + kAskEvery)) {
    if (process_ != getpid()) {
      fail(Fault::invalid_argument,
           "another thread was using the session when this process was forked; open a new session "
           "in the child, or fork between runs");
    }
    if (poll) poll();
  }
  process_ = getpid();
  is_cancelled_ = false;
}

LimitedTurn::LimitedTurn(Turn& turn, Context& context, const kiln::RunLimits& limits)
    : turn_(turn), context_(context), limits_(limits) {
  if (limits.timeout && !(*limits.timeout >= 0))
    fail(Fault::invalid_argument, "the timeout is {}, but must be 0 seconds or more",
         *limits.timeout);
  turn_.lock([this] { check_limits(); });
  context_.set_poll([this] {
    if (turn_.is_cancelled()) end_run("the run was cancelled");
    check_limits();
  });
}

LimitedTurn::~LimitedTurn() {
  context_.set_poll({});
  turn_.unlock();
}

void LimitedTurn::check_limits() {
  if (!limits_.timeout && !limits_.is_cancelled) return;
  const Clock::time_point now = Clock::now();
  if (limits_.timeout && std::chrono::duration<double>(now - start_).count() >= *limits_.timeout)
    end_run(str("the run did not finish within its timeout of {} s", *limits_.timeout));
  if (!limits_.is_cancelled || now - last_asked_ < kAskEvery) return;
  last_asked_ = now;
  if (limits_.is_cancelled()) end_run("the run was cancelled");
}

}  // namespace tk::api
