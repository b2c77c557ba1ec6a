#pragma once

#include "cuda/run/executable.h"
#include "plan/streams.h"

namespace tk::cuda {

/// Launches an executable, kernel by kernel or as the one CUDA graph that serves all its sizes and
/// addresses; on auxiliary streams, and with activations that persist in the L2 cache, where a
/// frame asks for that. Used by one thread at a time. The GPU's context must be current.
class Launcher {
 public:
  Launcher(const Environment& environment, Executable executable, const StreamAssignment& streams)
      : environment_(environment), executable_(std::move(executable)), streams_(streams) {}

  const Executable& executable() const { return executable_; }

  /// Programs share a launcher, and each binds it anew only if another has since. `stamp` stands
  /// for these sizes and addresses.
  void bind(const Bindings& sizes, const Placement& placement, size_t arena_size, uint64_t stamp);
  uint64_t stamp() const { return stamp_; }
  bool has_run() const { return has_run_; }

  /// With `range_names`, each step is an NVTX range.
  void enqueue(const Frame& frame, std::span<const std::string> range_names = {});
  /// The graph is recorded on first use, and patched from then on. Its branches stand for the
  /// auxiliary streams.
  void replay(const Frame& frame);

 private:
  void enqueue(const Frame& frame, const std::function<void(size_t step, CUstream)>& issue);
  void fork(CUstream stream, std::span<const Stream> aux_streams);
  void join(CUstream stream, std::span<const Stream> aux_streams) const;
  void record(const Frame& frame);

  const Environment& environment_;
  Executable executable_;
  const StreamAssignment& streams_;
  size_t arena_size_ = 0;
  uint64_t stamp_ = 0;
  bool has_run_ = false;

  /// The first marks the start, and the others a stream's end.
  std::vector<SharedEvent> stream_events_;
  std::vector<SharedEvent> step_events_;  ///< Of the steps that another stream awaits.
  std::optional<LaunchGraph> graph_;
  size_t recorded_persisting_size_ = 0;
};

}  // namespace tk::cuda
