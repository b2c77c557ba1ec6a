#pragma once

#include <memory>

namespace tk::cuda {

class Task {
 public:
  virtual ~Task() = default;
  virtual void run() noexcept = 0;
};

enum class Urgency {
  urgent,      ///< Somebody is about to wait for it.
  background,  ///< Run when nothing urgent is queued.
};

/// Queues a task for the threads that the process shares, starting one if fewer than `threads` are
/// at work (0 is one for each core). Threads end when the queue is empty.
///
/// The task is skipped if nobody holds it when its turn comes, if the process is exiting, or if no
/// thread can be started; so whoever waits for a task must be able to run it too. An exit waits for
/// the tasks that are running.
void submit(std::weak_ptr<Task> task, Urgency urgency, int threads);

bool is_exiting();
/// Waits until no task is queued or running. False if none was.
bool wait_for_tasks();

}  // namespace tk::cuda
