#pragma once

#include <map>
#include <mutex>

#include "cuda/executable.h"
#include "cuda/weights.h"
#include "plan/abbreviate.h"
#include "plan/arena.h"
#include "plan/lanes.h"

namespace tk::cuda {

/// A planned graph with its weights in place, and the generic kernels that serve all its sizes.
class CudaModule final : public Module {
 public:
  CudaModule(const Environment& environment, Weights& weights, const Graph& graph);

  std::optional<size_t> arena_bound() const override;
  std::optional<size_t> arena_bound_within(const SymbolRanges& ranges) const override;
  int aux_stream_count() const override { return lanes_.count - 1; }
  std::vector<Layer> layers() const override;
  std::unique_ptr<Program> program(const Bindings& bindings,
                                   const ProgramOptions& options) const override;

  const Environment& environment() const { return environment_; }
  const Graph& graph() const { return prepared_.graph(); }
  const Plan& plan() const { return plan_; }
  const StreamingPlan& streaming() const { return weights_.streaming; }
  const Lanes& lanes() const { return lanes_; }

  /// What the functions below take, from the bindings of the graph that was loaded.
  Bindings extend(const Bindings& bindings) const { return prepared_.extend(bindings); }

  /// Offsets by buffer. The size includes the scratch memory for streamed weights and then the
  /// workspace, which lie at the end.
  ArenaPlan plan_memory(const Bindings& bindings, const SymbolRanges& ranges = {}) const;
  void place(const ArenaPlan& arena, const Frame& frame, Placement& placement) const;

  /// For kernels specialized to `bindings`, without the libraries.
  Setting setting(const Bindings& bindings) const;
  /// Compiles them on first use. `setting` says only what indices and addresses are like.
  Routines generic_routines(const Setting& setting, const ProgramOptions& options) const;
  JitOptions jit_options(const ProgramOptions& options, Urgency urgency) const;

 private:
  std::optional<ArenaPlan> plan_memory(
      const std::function<std::optional<size_t>(const Type&)>& size_of) const;
  std::optional<ArenaPlan> largest_within(const SymbolRanges& ranges) const;
  size_t workspace_size() const;
  size_t reserved_size() const { return streaming().scratch_size + workspace_size(); }

  const Environment& environment_;
  Abbreviated prepared_;
  Plan plan_;
  Lanes lanes_;
  Weights& store_;
  const PlanWeights& weights_;
  std::optional<ArenaPlan> largest_;  ///< Of the buffers alone.
  mutable std::mutex mutex_;
  mutable std::map<std::pair<bool, bool>, Routines> generic_;
};

}  // namespace tk::cuda
