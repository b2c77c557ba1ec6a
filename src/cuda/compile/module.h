#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "cuda/compile/pending_tactics.h"
#include "cuda/weights/weights.h"
#include "plan/abbreviate.h"
#include "plan/arena.h"
#include "plan/size_classes.h"
#include "plan/streams.h"

namespace tk::cuda {

/// A planned graph with its weights in place, and the generic kernels that serve all its sizes.
class CudaModule final : public Module {
 public:
  CudaModule(const Environment& environment, Weights& weights, const Graph& graph);
  /// The graph of `general`, planned only for the programs in which the `fixed` symbols of
  /// `general.graph()` have these values.
  CudaModule(const CudaModule& general, const Bindings& fixed);

  std::optional<size_t> arena_bound() const override;
  std::optional<size_t> arena_bound_within(const SymbolRanges& ranges) const override;
  int aux_stream_count() const override { return streams_.count - 1; }
  std::vector<Layer> layers() const override;
  std::unique_ptr<Program> program(const Bindings& bindings,
                                   const ProgramOptions& options) const override;

  const Environment& environment() const { return environment_; }
  const Graph& graph() const { return legalized_->graph(); }
  const Plan& plan() const { return plan_; }
  const StreamingPlan& streaming() const { return weights_.streaming; }
  const StreamAssignment& streams() const { return streams_; }

  /// What the functions below take, from the bindings of the graph that was loaded.
  Bindings extend(const Bindings& bindings) const { return legalized_->extend(bindings); }

  /// Offsets by buffer, and last that of the libraries' workspace. The size includes the scratch
  /// memory for streamed weights, which lies at the end.
  ArenaPlan plan_memory(const Bindings& bindings, const SymbolRanges& ranges = {}) const;
  void place(const ArenaPlan& arena, const Frame& frame, Placement& placement) const;

  /// For kernels specialized to `bindings`, without the libraries.
  TacticOptions setting(const Bindings& bindings) const;
  /// Compiles them on first use. `setting` says only what indices and addresses are like.
  CompiledTactics generic_tactics(const TacticOptions& setting,
                                  const ProgramOptions& options) const;
  /// Generic kernels that are chosen for the size class of `bindings`. Asking starts them. Null
  /// while all programs have had the same sizes.
  const PendingTactics* class_tactics(const Bindings& bindings, TacticOptions setting,
                                      const ProgramOptions& options) const;
  JitOptions jit_options(const ProgramOptions& options, Urgency urgency) const;

 private:
  struct SizeClass {
    Bindings typical;
    PendingTactics tactics;
  };

  CudaModule(const Environment& environment, Weights& weights,
             std::shared_ptr<const Abbreviated> legalized, Indexer indexer);

  std::optional<ArenaPlan> plan_memory(
      const std::function<std::optional<size_t>(const Type&)>& size_of) const;
  std::optional<ArenaPlan> largest_within(const SymbolRanges& ranges) const;
  CompiledTactics write_generic(TacticOptions setting, const JitOptions& options) const;
  size_t workspace_size(size_t largest_buffer) const;

  const Environment& environment_;
  std::shared_ptr<const Abbreviated> legalized_;
  Indexer indexer_;  ///< Of the plan and the generic kernels.
  Plan plan_;
  SizeClasses size_classes_;
  StreamAssignment streams_;
  Weights& store_;
  const PlanWeights& weights_;
  std::optional<ArenaPlan> largest_;  ///< Without the scratch memory.
  mutable std::mutex mutex_;
  mutable std::map<std::pair<bool, bool>, CompiledTactics> generic_;

  mutable std::mutex classes_mutex_;  ///< Never held while anything compiles.
  mutable std::optional<Bindings> first_sizes_;
  /// Last, so that their threads end before what they read does.
  mutable std::deque<SizeClass> classes_;
};

}  // namespace tk::cuda
