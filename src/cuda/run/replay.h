#pragma once

#include "cuda/run/executable.h"
#include "plan/streams.h"

namespace tk::cuda {

/// The active calls of an executable as a row of CUDA graphs, usually of one. A library's call
/// stands between two graphs. The executable must keep its layout, and outlive this.
class Replay {
 public:
  /// A graph's branches stand for the streams. None has more than `longest` kernels.
  Replay(const std::shared_ptr<const Gpu>& gpu, const Executable& executable,
         const StreamAssignment& streams, const CUaccessPolicyWindow& window, size_t longest);

  /// Each graph is patched to the executable's arguments while those before it run.
  void launch(CUstream stream);

 private:
  struct Node {
    const Executable::Call* call;
    CUgraphNode handle = nullptr;
    uint64_t revision = 0;
  };
  /// A graph, or else the one call of a library.
  struct Piece {
    std::optional<LaunchGraph> graph;
    std::vector<Node> nodes;
  };

  std::vector<Piece> pieces_;
};

}  // namespace tk::cuda
