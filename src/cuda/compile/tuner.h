#pragma once

// Chooses a tactic for each step of a module at one set of sizes.

#include "cuda/compile/module.h"

namespace tk::cuda {

/// By what the cache remembers, or else by the cost model. Launches nothing and does not wait.
CompiledTactics untimed_tactics(const CudaModule& module, const TacticOptions& setting,
                                const ProgramOptions& options, Urgency urgency);

/// By what the cache remembers, or else by timing the candidates, the libraries' among them. One
/// whose result differs from the generic kernel's never wins. The GPU's context must be
/// current.
CompiledTactics timed_tactics(const CudaModule& module, const Bindings& bindings,
                              const ProgramOptions& options);

}  // namespace tk::cuda
