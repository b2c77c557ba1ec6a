#pragma once

#include <mutex>

#include "cuda/run/executable.h"
#include "cuda/weights/weights.h"
#include "plan/arena.h"
#include "plan/size_classes.h"
#include "plan/streams.h"

namespace tk::cuda {

/// One way to fuse a graph, with its weights in place and its activations laid out. It holds for
/// the sizes that agree with `fixed`. Safe to share between threads.
class DevicePlan {
 public:
  DevicePlan(const Environment& environment, Weights& weights, const Graph& graph,
             const Bindings& fixed = {});

  const Environment& environment() const { return environment_; }
  const Graph& graph() const { return graph_; }
  const Plan& plan() const { return plan_; }
  const StreamAssignment& streams() const { return streams_; }
  const StreamingPlan& streaming() const { return weights_.streaming; }
  const SizeClasses& size_classes() const { return size_classes_; }
  const Weights& weight_store() const { return store_; }

  bool holds_for(const Bindings& sizes) const;
  bool needs_index64(const Bindings& sizes) const;
  /// The buffers of the inputs and outputs.
  std::span<const int> ports() const { return ports_; }
  /// The elements of each group's root.
  std::span<const Dim> result_counts() const { return result_counts_; }

  /// For kernels that serve all its sizes.
  TacticOptions generic_options() const;
  /// For kernels specialized to `sizes`, without the libraries.
  TacticOptions specialized_options(const Bindings& sizes) const;

  std::optional<size_t> arena_bound(const SymbolRanges& ranges) const;
  /// Offsets by buffer, and last that of the libraries' workspace. The size includes the scratch
  /// memory for streamed weights, which lies at the end.
  ArenaPlan arena(const Bindings& sizes, const SymbolRanges& ranges = {}) const;
  /// Comes before any launch.
  void settle_weights(const ProgramOptions& options) const;
  void place(const ArenaPlan& arena, const Frame& frame, Placement& placement) const;

  std::vector<Layer> layers() const;

 private:
  std::vector<Lifetime> lifetimes(const Bindings& sizes) const;
  size_t workspace_size(std::span<const Lifetime> blocks) const;
  ArenaPlan with_workspace(ArenaPlan arena, std::span<const Lifetime> blocks) const;
  /// Without the memory for streamed weights. Null if there is no bound.
  const ArenaPlan* largest_within(const SymbolRanges& ranges) const;

  const Environment& environment_;
  const Graph& graph_;
  Bindings fixed_;
  Plan plan_;
  SizeClasses size_classes_;
  StreamAssignment streams_;
  Weights& store_;
  const PlanWeights& weights_;
  std::vector<int> ports_;
  Dims result_counts_;

  /// What each new shape needs of a buffer in the arena, close together.
  struct Activation {
    int buffer, first, last;
    DType dtype;
    DimProgram::Slot count;
  };
  std::vector<Activation> activations_;
  DimProgram extents_;  ///< Every size and element count in the graph.

  mutable std::mutex mutex_;  ///< Guards the two below.
  mutable std::deque<std::pair<SymbolRanges, std::optional<ArenaPlan>>> largest_;
  mutable std::vector<std::pair<Bindings, std::vector<int>>> stacking_orders_;  ///< By size class.
};

}  // namespace tk::cuda
