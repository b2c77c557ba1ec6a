#pragma once

#include "cpu/contention.h"
#include "eval/kernel.h"

namespace tk::cpu {

/// The threads that a device uses when asked for `wanted`, where 0 is one for each core.
int thread_count(int wanted);

/// While it lives, what the calling thread starts, oneDNN's work included, uses this many threads.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  [[maybe_unused]] int previous_;
  ContentionWatch watch_;
};

/// The scratch memory that `run_kernel` needs for all its threads.
size_t total_scratch(const host::Kernel& kernel, int threads);
/// Spreads the tasks over the threads, unless there is too little work to pay for waking them.
/// If tasks throw, the first of them decides what this does.
void run_kernel(const host::Kernel& kernel, const host::Call& call, int threads);

}  // namespace tk::cpu
