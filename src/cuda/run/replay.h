#pragma once

#include "cuda/run/patch_table.h"
#include "plan/streams.h"

namespace tk::cuda {

/// How graphs follow their calls' arguments.
struct Patching {
  /// Most nodes change for each run. If the host patches them, the first graph is short, so that
  /// the GPU starts early, and each later one is twice as long as the one before.
  bool sizes_vary = false;
  Kernel on_device;  ///< Of `PatchTable`, if they patch themselves.
};

/// The active calls of an executable as a row of CUDA graphs, usually of one. A library's call
/// stands between two graphs. The executable must keep its layout, and outlive this.
class Replay {
 public:
  /// A graph's branches stand for the streams.
  Replay(const std::shared_ptr<const Gpu>& gpu, const Executable& executable,
         const StreamAssignment& streams, const CUaccessPolicyWindow& window,
         const Patching& patching);

  /// Whether the grids that cannot be patched suffice for the executable's present sizes.
  bool has_room() const;
  /// Comes before the first launch, which it spares some work.
  void upload(CUstream stream);
  /// Each graph is patched to the executable's arguments while those before it run.
  void launch(CUstream stream);

 private:
  /// A graph, or else the one call of a library.
  struct Piece {
    std::vector<const Executable::Call*> calls;
    std::optional<LaunchGraph> graph;
    std::optional<PatchTable> table;
    // For each call.
    std::vector<CUgraphNode> nodes;
    std::vector<uint64_t> revisions;

    void launch(CUstream stream);
  };

  void cut(const Executable& executable, const Patching& patching);

  std::vector<Piece> pieces_;
  std::vector<std::pair<const Executable::Call*, unsigned>> fixed_grids_;
};

}  // namespace tk::cuda
