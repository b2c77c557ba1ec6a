#include "cuda/module.h"

#include <algorithm>

#include "cuda/compile/decoding.h"
#include "cuda/compile/legalize.h"
#include "cuda/program.h"

namespace tk::cuda {

CudaModule::CudaModule(const Environment& environment, Weights& weights, const Graph& graph)
    : legalized_(*legalize(graph, *environment.gpu, environment.options.tf32)),
      variants_(environment) {
  plans_.emplace_back(environment, weights, legalized_.graph());
  // The caller is told of streams and of scratch memory before any size is known.
  if (environment.options.streams_weights || environment.options.max_aux_streams > 0) return;
  for (const Bindings& fixed : decoding_sizes(legalized_.graph()))
    plans_.emplace_back(environment, weights, legalized_.graph(), fixed);
}

std::optional<size_t> CudaModule::arena_bound_within(const SymbolRanges& ranges) const {
  size_t most = 0;
  for (const DevicePlan& plan : plans_) {
    const std::optional<size_t> bound = plan.arena_bound(ranges);
    if (!bound) return std::nullopt;
    most = std::max(most, *bound);
  }
  return most;
}

std::unique_ptr<Program> CudaModule::program(const Bindings& bindings,
                                             const ProgramOptions& options) const {
  const Bindings sizes = extend(bindings);
  const auto narrow = std::find_if(plans_.begin() + 1, plans_.end(),
                                   [&](const DevicePlan& plan) { return plan.holds_for(sizes); });
  const Request request(narrow == plans_.end() ? general_plan() : *narrow, sizes);
  return std::make_unique<CudaProgram>(*this, request, options);
}

}  // namespace tk::cuda
