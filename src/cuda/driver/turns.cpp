#include "cuda/driver/turns.h"

#include <thread>

namespace tk::cuda {

std::shared_ptr<void> Turns::open(const std::shared_ptr<const Gpu>& gpu) {
  const std::scoped_lock lock(mutex_);
  if (!run_end_) run_end_ = create_event(gpu, EventUse::ordering);
  if (!trial_end_) trial_end_ = create_event(gpu, EventUse::ordering);
  ++timers_;
  return {this, [this](void*) { --timers_; }};
}

void Turns::await_trial(CUstream stream) {
  if (followed_ != stream) return;
  followed_.reset();
  KILN_CUDA(cuStreamWaitEvent, stream, trial_end_.get(), 0);
}

void Turns::mark_run(CUstream stream) {
  KILN_CUDA(cuEventRecord, run_end_.get(), stream);
  running_ = stream;
  if (!is_busy()) busy_since_ = Clock::now();
  latest_run_ = Clock::now();
}

void Turns::give_way() const {
  constexpr std::chrono::milliseconds kRightOfWay(20);
  std::this_thread::sleep_until(busy_since_.load() + kRightOfWay);
}

void Turns::trial(CUstream stream, const std::function<void()>& enqueue) {
  if (timers_ == 0) return enqueue();
  give_way();
  const std::scoped_lock lock(mutex_);
  if (running_) KILN_CUDA(cuStreamWaitEvent, stream, run_end_.get(), 0);
  KILN_CUDA(cuStreamWaitEvent, stream, trial_end_.get(), 0);  // Another stage's, perhaps.
  enqueue();
  KILN_CUDA(cuEventRecord, trial_end_.get(), stream);
  followed_ = running_;
}

bool Turns::is_busy() const {
  return Clock::now() - latest_run_.load() < std::chrono::milliseconds(100);
}

}  // namespace tk::cuda
