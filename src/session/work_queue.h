#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace tk::api {

/// Does jobs in order on a thread of its own, which starts with the first.
class WorkQueue {
 public:
  /// Waits for every job.
  ~WorkQueue();

  /// Safe from any thread. The job must not throw.
  void push(std::function<void()> job);

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  bool closing_ = false;
  std::thread worker_;
};

}  // namespace tk::api
