#pragma once

// Host kernels in the form that the CPU device can spread over threads and run without allocating.

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace tk::host {

/// The addresses for one run of a kernel. Only `scratch` is aligned, to 64 bytes.
struct Call {
  std::span<const std::byte* const> inputs;
  std::byte* result = nullptr;
  std::byte* scratch = nullptr;
};

/// Work in independent tasks. Threads may run ranges of them at once, each with its own scratch.
struct Kernel {
  int64_t tasks = 1;
  int64_t task_cost = 1;  ///< Roughly, in elements touched.
  size_t scratch_size = 0;
  std::function<void(const Call& call, int64_t begin, int64_t end)> run;
};

/// To be run one after another.
using Kernels = std::vector<Kernel>;

/// The kernels that compute a node from dense inputs. They do not refer to the node.
Kernels prepare(const Node& node, const Bindings& bindings);

/// Runs every task, with scratch memory of its own. Much work gets a few threads, which end with
/// it.
void run(const Kernels& kernels, std::span<const std::byte* const> inputs, std::byte* result);

/// The `run` of a kernel that takes its tasks one at a time, as `task(call, index)`.
template <class Task>
auto each_task(Task task) {
  return [task = std::move(task)](const Call& call, int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) task(call, index);
  };
}

constexpr int64_t blocks_of(int64_t block, int64_t count) { return (count + block - 1) / block; }

}  // namespace tk::host
