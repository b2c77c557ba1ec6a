#pragma once

#include "cuda/run/executable.h"

namespace tk::cuda {

/// Has a graph patch itself: its first kernel gives all the others their grids and arguments, from
/// a table that the host sends in one copy. The driver would take about as long to patch a node as
/// a small kernel takes to run.
class PatchTable {
 public:
  /// Keeps a table small enough for the driver to take without waiting for the stream.
  static constexpr size_t kMostNodes = 128;

  /// It fails to compile or to load before CUDA 12.4.
  static Kernel kernel(const Environment& environment, const JitOptions& options);

  /// Not that of a kernel with clusters, which then reads out of bounds as if it had more blocks.
  /// Nor one that is constant.
  static bool sets_grid(const Executable::Call& call);

  /// Adds the patching node to an empty graph. The nodes of `calls` must not overlap with it.
  PatchTable(const std::shared_ptr<const Gpu>& gpu, const Kernel& kernel, LaunchGraph& graph,
             std::span<const Executable::Call* const> calls);

  CUgraphNode node() const { return node_; }
  /// Each call's node must be named before the first launch.
  void name(size_t position, CUgraphDeviceNode node);

  void patch(size_t position, const Executable::Call& call);
  /// Comes before each launch of the graph.
  void send(CUstream stream);

 private:
  /// Mirrors `NodePatch` in `kernels/patch_nodes.cuh`.
  struct Entry {
    CUgraphDeviceNode node;
    uint32_t blocks, offset;
    uint32_t first, count;
  };

  std::vector<Entry> entries_;
  std::vector<uint64_t> words_;  ///< Room for the entries, and then the arguments.
  bool is_sent_ = false;
  std::shared_ptr<void> memory_;
  CUgraphNode node_;
};

}  // namespace tk::cuda
