#include "cuda/jit/background.h"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>

#include "cuda/jit/work_queue.h"

namespace tk::cuda {

struct Background::State {
  int threads = 0;
  pid_t process = getpid();
  std::atomic<bool> is_closed = false;

  std::mutex mutex;
  std::condition_variable idle;
  int running = 0;
  std::list<std::shared_ptr<Task>> free;
  std::list<std::shared_ptr<Task>> line;  ///< Only the first `kAbreast` have been submitted.
  static constexpr size_t kAbreast = 2;
};

class Background::Job final : public Task {
 public:
  Job(std::shared_ptr<State> state, std::function<void()> work, bool in_line)
      : state_(std::move(state)), work_(std::move(work)), in_line_(in_line) {}

  void run() noexcept override {
    std::unique_lock lock(state_->mutex);
    if (state_->is_closed) return;
    ++state_->running;
    lock.unlock();
    work_();
    work_ = nullptr;
    lock.lock();
    auto& list = in_line_ ? state_->line : state_->free;
    list.remove_if([this](const auto& task) { return task.get() == this; });
    if (in_line_ && list.size() >= State::kAbreast)
      submit(*std::next(list.begin(), State::kAbreast - 1), Urgency::background, state_->threads);
    if (--state_->running == 0) state_->idle.notify_all();
  }

 private:
  std::shared_ptr<State> state_;
  std::function<void()> work_;
  bool in_line_;
};

Background::Background(int threads) : state_(std::make_shared<State>()) {
  state_->threads = threads;
}

Background::~Background() {
  if (getpid() != state_->process) return;  // A forked child has none of the threads.
  std::unique_lock lock(state_->mutex);
  state_->is_closed = true;
  state_->idle.wait(lock, [this] { return state_->running == 0; });
  state_->free.clear();
  state_->line.clear();
}

void Background::add(std::function<void()> job, bool in_line) {
  const std::scoped_lock lock(state_->mutex);
  auto& list = in_line ? state_->line : state_->free;
  list.push_back(std::make_shared<Job>(state_, std::move(job), in_line));
  if (!in_line || list.size() <= State::kAbreast)
    submit(list.back(), Urgency::background, state_->threads);
}

void Background::checkpoint() const {
  if (state_->is_closed || is_exiting()) throw Abandoned();
}

}  // namespace tk::cuda
