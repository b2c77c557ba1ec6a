#pragma once

#include "cuda/codegen/tactic.h"
#include "cuda/driver/environment.h"
#include "cuda/driver/launch.h"
#include "cuda/jit/jit.h"
#include "cuda/run/bound_map.h"

namespace tk::cuda {

/// A step's tactic, with its kernels compiled or on their way.
struct CompiledTactic {
  std::string name;
  Tactic launches;
  std::vector<Kernel> kernels;  ///< One for each launch; empty for a library's.

  bool is_from_library() const { return !launches.empty() && launches.front().vendor != nullptr; }
  /// The sizes and strides that must be positive: TMA walks no tensor that is empty, or backwards.
  Dims extents() const;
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

/// The launches of some tactics with their arguments, which follow the sizes and addresses that
/// they are bound to. The GPU's context must be current.
class Executable {
  using Slot = DimProgram::Slot;

  /// Mirrors the one in `kernels/kernel.cuh`.
  enum class Overlap : uint8_t { usual, beside_prior, hastens_next };

  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  /// An `Address` in bytes.
  struct Pointer {
    int buffer;
    int64_t offset;

    void* resolve(const Placement& placement) const;
  };
  struct Map {
    Pointer base;
    BoundMap bound;
  };

 public:
  struct Call {
    const Launch* launch;
    size_t step;
    Slot count, blocks, results;
    std::vector<Pointer> pointers;
    std::vector<Slot> sizes;
    std::vector<Map> maps;

    CUfunction function = nullptr;  ///< Null for a library's.
    LaunchShape shape;
    std::vector<Line> arguments;  ///< A library's are its four operands and the workspace.
    bool leads_others = false;    ///< A later group of its wave may run beside it.
    bool is_active = false;
    bool is_reversed = false;
    Overlap overlap = Overlap::usual;
    uint64_t revision = 0;  ///< Counts the changes to its arguments and its grid.

    size_t argument_size() const;
    void enqueue(const LaunchShape& as, CUstream stream) const;
  };

  using Visitor = std::function<void(const Call&, const LaunchShape&)>;

  /// Waits for the kernels. One may overlap its predecessor only if all are `in_one_stream`. A step
  /// is skipped at sizes where its entry in `counts`, if it has one, is 0.
  Executable(const Environment& environment, const Plan& plan, CompiledTactics tactics,
             std::span<const Dim> counts = {}, bool in_one_stream = true);

  const CompiledTactics& tactics() const { return tactics_; }

  /// Comes before any launch. Allocates nothing.
  void bind(const Bindings& sizes, const Placement& placement);
  /// Binds it to no real memory, so that graphs can be built. Grids suffice for `largest` too.
  void rehearse(const Bindings& sizes, const Bindings& largest);
  std::span<const Call> calls() const { return calls_; }
  /// Counts the changes to which calls are active.
  uint64_t layout() const { return layout_; }
  void enqueue_step(size_t step, CUstream stream) const;

  /// Visits the active calls in order, with the shape to launch each with. If the executable
  /// `follows_itself` in a stream, its first kernel too may start early.
  void visit(bool follows_itself, const Visitor& visitor) const;

 private:
  void add_call(size_t step, const Dim& count, const Launch& launch, const Kernel& kernel);
  Overlap overlap_of(const Call& call, const Call* previous) const;
  /// Whether any of them changed.
  bool write_arguments(Call& call, const Placement& placement) const;
  Pointer pointer_to(const Address& address) const;

  const Plan& plan_;
  CompiledTactics tactics_;
  bool pdl_;
  std::vector<Call> calls_;
  uint64_t layout_ = 0;

  DimProgram sizes_;
  Ints values_;
};

}  // namespace tk::cuda
