#pragma once

#include <deque>

#include "cuda/compile/strategy.h"
#include "plan/abbreviate.h"

namespace tk::cuda {

/// A graph with its plans, and the variants that its programs share.
class CudaModule final : public Module {
 public:
  CudaModule(const Environment& environment, Weights& weights, const Graph& graph);

  std::optional<size_t> arena_bound() const override { return arena_bound_within({}); }
  std::optional<size_t> arena_bound_within(const SymbolRanges& ranges) const override;
  int aux_stream_count() const override { return general_plan().streams().count - 1; }
  std::vector<Layer> layers() const override { return general_plan().layers(); }
  std::unique_ptr<Program> program(const Bindings& bindings,
                                   const ProgramOptions& options) const override;

  /// The plan that holds for all sizes.
  const DevicePlan& general_plan() const { return plans_.front(); }
  /// What a plan takes, from the bindings of the graph that was loaded.
  Bindings extend(const Bindings& bindings) const { return legalized_.extend(bindings); }

  Variants& variants() const { return variants_; }
  Strategy& strategy() const { return strategy_; }

 private:
  Abbreviated legalized_;
  std::deque<DevicePlan> plans_;  ///< The general one, and then others from the narrowest on.

  mutable Variants variants_;  ///< After the plans, which its threads read.
  mutable Strategy strategy_{variants_, plans_};
};

}  // namespace tk::cuda
