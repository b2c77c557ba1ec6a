#pragma once

// Launching kernels, one by one or as a graph. The GPU's context must be current.

#include <array>
#include <memory>
#include <span>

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

/// Where a kernel's one parameter starts among its parameters. That is not at 0 if it is aligned as
/// a tensor map is. Needs CUDA 12.4.
size_t parameter_offset(CUfunction function);

bool is_capturing(CUstream stream);

/// A CUDA graph of kernels. It is built node by node: a stream capture would fail, and take the
/// process with it, if another thread synchronized the device meanwhile. Used by one thread at a
/// time.
class LaunchGraph {
 public:
  /// The memory in `window`, if any, persists in the L2 cache.
  explicit LaunchGraph(std::shared_ptr<const Gpu> gpu, const CUaccessPolicyWindow& window = {});

  /// Adds a kernel that follows the nodes `after`. Nothing runs.
  CUgraphNode add(CUfunction function, const LaunchShape& shape, const void* arguments,
                  std::span<const CUgraphNode> after);
  /// Adds one that follows the latest.
  CUgraphNode append(CUfunction function, const LaunchShape& shape, const void* arguments);

  /// Gives the name by which the graph's earlier kernels can patch a node. Needs CUDA 12.4.
  CUgraphDeviceNode let_kernels_patch(CUgraphNode node);

  /// After either of these, nothing can be added.
  void upload(CUstream stream);
  void launch(CUstream stream);
  /// Gives a node new arguments and a new grid for the launches to come.
  void patch(CUgraphNode node, CUfunction function, const LaunchShape& shape,
             const void* arguments);

 private:
  CUgraphExec executable();

  std::shared_ptr<const Gpu> gpu_;
  CUaccessPolicyWindow window_;
  std::shared_ptr<CUgraph_st> graph_;  ///< Owns the nodes by which `patch` names kernels.
  CUgraphNode latest_ = nullptr;
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace tk::cuda
