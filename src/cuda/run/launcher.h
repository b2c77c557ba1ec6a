#pragma once

#include "cuda/compile/module.h"

namespace tk::cuda {

/// Launches a program's executable in the ways that go beyond one plain stream: on auxiliary
/// streams, with activations that persist in the L2 cache, or with an NVTX range around each layer.
/// The GPU's context must be current.
class Launcher {
 public:
  Launcher(const CudaModule& module, const Program& program) : module_(module), program_(program) {}

  /// Whether the frame asks for any of that. A graph has no ranges within it.
  bool is_needed(const Frame& frame, bool as_graph) const;

  void enqueue(const Executable& executable, const Frame& frame);
  /// As one CUDA graph, whose branches stand for the auxiliary streams.
  void replay(const Executable& executable, const Frame& frame);

  /// The next replay records again, as addresses have changed.
  void invalidate() { recorded_size_.reset(); }
  /// Drops the graph, before the kernels in it go.
  void reset();

 private:
  void fork(CUstream stream, std::span<const Stream> aux_streams);
  void join(CUstream stream, std::span<const Stream> aux_streams) const;

  const CudaModule& module_;
  const Program& program_;
  std::vector<SharedEvent> stream_events_;  ///< The first marks the start, the others a lane's end.
  std::vector<SharedEvent> step_events_;    ///< Of the steps that another lane awaits.
  std::optional<LaunchGraph> graph_;
  std::optional<size_t> recorded_size_;  ///< The persisting size, while the graph is up to date.
};

}  // namespace tk::cuda
