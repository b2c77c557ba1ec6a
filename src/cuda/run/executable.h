#pragma once

#include "cuda/driver/launch.h"
#include "cuda/environment.h"
#include "cuda/jit/jit.h"
#include "cuda/tactics/tactic.h"

namespace tk::cuda {

/// A step's tactic, with its kernels compiled or on their way.
struct CompiledTactic {
  std::string name;
  Tactic launches;
  std::vector<Kernel> kernels;  ///< One for each launch; empty for a library's.

  bool ready() const;
  /// False where TMA would have to walk a tensor that is empty, or backwards.
  bool serves(const Bindings& bindings) const;
};
/// One for each group of a plan. Null where the result has no elements.
using CompiledTactics = std::vector<std::shared_ptr<const CompiledTactic>>;

std::shared_ptr<const CompiledTactic> compile_tactic(const Environment& environment,
                                                     const Candidate& candidate,
                                                     const JitOptions& options);

/// Waits until they are compiled, and reports how far that is.
void await_tactics(const CompiledTactics& tactics, const Progress& progress);

/// Where the buffers of a plan lie in one run.
struct Placement {
  std::vector<void*> buffers;
  void* workspace = nullptr;
  void* status = nullptr;
};

/// CompiledTactics bound to sizes and addresses, ready to launch. The GPU's context must be
/// current.
class Executable {
 public:
  /// Waits for the kernels. One may overlap its predecessor only if all are `in_one_stream`.
  Executable(const Environment& environment, const Plan& plan, CompiledTactics tactics,
             const Bindings& bindings, bool in_one_stream = true);

  const CompiledTactics& tactics() const { return tactics_; }

  /// Comes before any launch. Allocates nothing.
  void bind(const Placement& placement);
  void enqueue(CUstream stream) const;
  void enqueue_step(size_t step, CUstream stream) const;
  /// As one CUDA graph, which is recorded on first use and patched where addresses have changed.
  void replay(CUstream stream);

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  struct Call {
    const Launch* launch;
    size_t step;
    CUfunction function = nullptr;
    LaunchShape shape;
    std::vector<Line> arguments;
    std::vector<Ints> extents;     ///< For each map, its sizes and then its strides.
    std::vector<void*> addresses;  ///< Of the maps, then the pointers, then a library's workspace.
    CUgraphNode node = nullptr;
    bool stale = false;  ///< The graph has other addresses.
  };

  void add_call(size_t step, const Launch& launch, const Kernel& kernel, const Bindings& bindings);
  static void issue(const Call& call, CUstream stream);
  void update_graph();

  const Environment& environment_;
  const Plan& plan_;
  CompiledTactics tactics_;
  bool pdl_;
  std::vector<Call> calls_;
  std::optional<LaunchGraph> graph_;
  bool stale_ = false;
};

}  // namespace tk::cuda
