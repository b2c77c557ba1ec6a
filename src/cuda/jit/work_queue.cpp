#include "cuda/jit/work_queue.h"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/parts.h"

namespace tk::cuda {
namespace {

class WorkQueue {
 public:
  void submit(std::weak_ptr<Task> task, Urgency urgency, int threads) {
    const std::scoped_lock lock(mutex_);
    if (closed_) return;
    (urgency == Urgency::urgent ? urgent_ : background_).push_back(std::move(task));
    if (workers_ >= (threads > 0 ? threads : usable_cores())) return;
    try {
      std::thread([this] { work(); }).detach();
      ++workers_;
    } catch (const std::system_error&) {
      return;  // Left to the other threads, or to whoever waits for it.
    }
  }

  void close() {
    if (getpid() != process_) return;  // A forked child has none of the threads.
    std::unique_lock lock(mutex_);
    closed_ = true;
    idle_.wait(lock, [this] { return workers_ == 0; });
  }

  bool is_closed() const { return closed_; }

  bool wait() {
    std::unique_lock lock(mutex_);
    const bool was_busy = workers_ > 0 && getpid() == process_;
    if (was_busy) idle_.wait(lock, [this] { return workers_ == 0; });
    return was_busy;
  }

 private:
  void work() {
    while (const std::shared_ptr<Task> task = next_or_retire()) task->run();
  }

  std::shared_ptr<Task> next_or_retire() {
    const std::scoped_lock lock(mutex_);
    for (auto* queue : {&urgent_, &background_}) {
      while (!closed_ && !queue->empty()) {
        std::shared_ptr<Task> task = queue->front().lock();
        queue->pop_front();
        if (task) return task;
      }
    }
    if (--workers_ == 0) idle_.notify_all();
    return nullptr;
  }

  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable idle_;
  std::deque<std::weak_ptr<Task>> urgent_;
  std::deque<std::weak_ptr<Task>> background_;
  int workers_ = 0;
  std::atomic<bool> closed_ = false;
};

WorkQueue& work_queue() {
  static WorkQueue* const queue = new WorkQueue;
  return *queue;
}

// NVRTC makes static objects in the middle of a compilation, so they are destroyed before any exit
// handler that we could have registered runs, under the feet of a thread that is still compiling.
// Only the exiting thread's thread-local objects are destroyed earlier than that.
struct CloseAtExit {
  ~CloseAtExit() { work_queue().close(); }
};

bool watch_main_thread() {
  if (gettid() != getpid()) return false;
  thread_local const CloseAtExit guard;
  return true;
}

// The main thread may never submit a task, but it is usually the one that loads the library.
[[maybe_unused]] const bool watched_from_start = watch_main_thread();

}  // namespace

void submit(std::weak_ptr<Task> task, Urgency urgency, int threads) {
  watch_main_thread();
  static const CloseAtExit when_another_thread_exits;
  work_queue().submit(std::move(task), urgency, threads);
}

bool is_exiting() { return work_queue().is_closed(); }

bool wait_for_tasks() { return work_queue().wait(); }

}  // namespace tk::cuda
