#pragma once

#include "cuda/compile/module.h"
#include "cuda/run/launcher.h"
#include "cuda/weights/streamer.h"

namespace tk::cuda {

/// A module at one set of sizes. It starts on generic kernels, and moves to those of its size class
/// and to specialized ones as its options say.
class CudaProgram final : public Program {
 public:
  CudaProgram(const CudaModule& module, const Bindings& bindings, ProgramOptions options);

  size_t arena_size() const override { return arena_.size; }
  void run(const Frame& frame) override;
  void tune() override;
  std::vector<Layer> layers() const override;
  std::vector<float> profile(const Frame& frame) override;

 private:
  enum class Stage : uint8_t { generic, of_class, specialized, tuned };

  /// The executable that is to run, bound to the frame.
  Executable& ready_for(const Frame& frame, bool capturing);
  std::unique_ptr<Executable> generic_executable(bool aligned) const;
  /// `tactics` for all sizes, as they must be at these.
  CompiledTactics fitted(CompiledTactics tactics, const TacticOptions& setting) const;
  void advance_in_background();
  void install(CompiledTactics tactics, Stage stage);
  void enqueue_step(const Executable& executable, size_t step, CUstream stream);

  const CudaModule& module_;
  Bindings bindings_;
  ProgramOptions options_;
  TacticOptions setting_;
  ArenaPlan arena_;

  Stage stage_ = Stage::generic;
  std::unique_ptr<Executable> executable_;
  /// Serves when an address of the caller's is not a multiple of 16.
  std::unique_ptr<Executable> unaligned_;
  /// Those that the caller has captured in a graph of its own, which may still launch their
  /// kernels.
  CompiledTactics captured_;
  bool is_captured_ = false;
  bool has_run_ = false;

  const Executable* bound_ = nullptr;
  std::vector<const void*> addresses_;  ///< The frame's, when `bound_` was bound.
  Placement placement_;
  std::optional<Streamer> streamer_;  ///< If some of its weights are streamed.
  Launcher launcher_{module_, *this};

  const PendingTactics* of_class_ = nullptr;
  std::optional<PendingTactics>
      specialized_;  ///< Last, so that its thread ends before what it reads does.
};

}  // namespace tk::cuda
