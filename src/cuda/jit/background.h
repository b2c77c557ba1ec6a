#pragma once

#include <functional>
#include <memory>

namespace tk::cuda {

/// Ends a job of the background whose result nobody wants any more, or cannot have now.
struct Abandoned : std::exception {};

/// One owner's jobs, on the threads that compile. Safe to share between threads.
class Background {
 public:
  /// No thread is started once `threads` are at work; 0 is one for each core.
  explicit Background(int threads);
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  /// Drops the jobs that have not begun, and waits for the others to end or reach a checkpoint.
  ~Background();

  /// `job` must not throw. Of those that are `in_line`, two run at a time.
  void add(std::function<void()> job, bool in_line);
  /// Throws `Abandoned` if the owner or the process is ending.
  void checkpoint() const;

 private:
  struct State;
  class Job;
  std::shared_ptr<State> state_;
};

}  // namespace tk::cuda
