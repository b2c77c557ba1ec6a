#pragma once

// Launching kernels, one by one or as a recorded graph. The GPU's context must be current.

#include <array>
#include <functional>
#include <memory>

#include "cuda/driver/gpu.h"

namespace tk::cuda {

struct LaunchShape {
  std::array<unsigned, 3> grid = {1, 1, 1};
  std::array<unsigned, 3> block = {1, 1, 1};
  unsigned shared_size = 0;  ///< Bytes of dynamic shared memory.
  unsigned cluster = 1;      ///< Blocks in a cluster, along x. Above 1 needs capability 9.0.
  /// Programmatic dependent launch: the kernel may start before the previous one ends, and calls
  /// `wait_for_prior_grid` before it touches memory. Needs capability 9.0.
  bool pdl = false;
};

/// Enqueues a kernel whose one parameter is the struct at `arguments`, which is copied.
void launch(CUfunction function, const LaunchShape& shape, const void* arguments, CUstream stream);

/// How many blocks of this shape one multiprocessor holds at once.
int resident_blocks(CUfunction function, const LaunchShape& shape);

bool is_capturing(CUstream stream);
/// The node of the launch just captured on `stream`.
CUgraphNode last_captured_node(CUstream stream);

/// Recorded work, ready to replay. Used by one thread at a time.
class LaunchGraph {
 public:
  /// Records what `enqueue` puts on `stream`, which is idle or busy but neither a default stream
  /// nor being captured. Nothing runs. If `enqueue` throws, the capture is ended first.
  LaunchGraph(std::shared_ptr<const Gpu> gpu, CUstream stream,
              const std::function<void()>& enqueue);

  /// Replays on any stream.
  void launch(CUstream stream) const;
  /// Gives a kernel node new arguments for the replays to come. `node` is what `last_captured_node`
  /// said in the latest recording that made a new executable: the constructor's, or that of an
  /// `update` that returned false.
  void patch(CUgraphNode node, CUfunction function, const LaunchShape& shape,
             const void* arguments);
  /// Records again. Returns true if the executable was updated in place, which is much cheaper and
  /// works when only parameters differ; otherwise makes a new one.
  bool update(CUstream stream, const std::function<void()>& enqueue);

 private:
  void instantiate(std::shared_ptr<CUgraph_st> graph);

  std::shared_ptr<const Gpu> gpu_;
  std::shared_ptr<CUgraph_st> graph_;  ///< Owns the nodes by which `patch` names kernels.
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace tk::cuda
