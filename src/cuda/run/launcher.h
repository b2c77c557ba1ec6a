#pragma once

#include "cuda/run/replay.h"

namespace tk::cuda {

/// Launches an executable, kernel by kernel or as CUDA graphs that serve all its sizes and
/// addresses; on auxiliary streams, and with activations that persist in the L2 cache, where a
/// frame asks for that. Used by one thread at a time. The GPU's context must be current.
class Launcher {
 public:
  Launcher(const Environment& environment, Executable executable, const StreamAssignment& streams,
           Patching patching = {})
      : environment_(environment),
        executable_(std::move(executable)),
        streams_(streams),
        patching_(std::move(patching)) {}

  const Executable& executable() const { return executable_; }

  /// Programs share a launcher, and each binds it anew only if another has since. `stamp` stands
  /// for these sizes and addresses.
  void bind(const Bindings& sizes, const Placement& placement, size_t arena_size, uint64_t stamp);
  uint64_t stamp() const { return stamp_; }
  /// A run that may stay the only one does not repay building graphs.
  bool is_worth_replaying() const { return has_run_ || replay_; }

  /// Builds the graphs ahead of any run, for `sizes` and with grids that suffice for `largest`.
  void record(const Bindings& sizes, const Bindings& largest);

  /// With `range_names`, each step is an NVTX range.
  void enqueue(const Frame& frame, std::span<const std::string> range_names = {});
  /// The graphs are built unless they are there, and patched from then on.
  void replay(const Frame& frame);

 private:
  CUaccessPolicyWindow window_for(const Frame& frame) const;
  Replay& replay_for(const CUaccessPolicyWindow& window, CUstream stream);
  void fork(CUstream stream, std::span<const Stream> aux_streams);
  void join(CUstream stream, std::span<const Stream> aux_streams) const;

  const Environment& environment_;
  Executable executable_;
  const StreamAssignment& streams_;
  Patching patching_;
  size_t arena_size_ = 0;
  uint64_t stamp_ = 0;
  bool has_run_ = false;

  /// The first marks the start, and the others a stream's end.
  std::vector<SharedEvent> stream_events_;
  std::vector<SharedEvent> step_events_;  ///< Of the steps that another stream awaits.

  std::optional<Replay> replay_;
  /// What `replay_` was built for: the executable's layout, and the window.
  std::tuple<uint64_t, void*, size_t, float> built_for_;
};

}  // namespace tk::cuda
