#pragma once

// Chooses a tactic for each step of a plan.

#include <mutex>

#include "cuda/compile/device_plan.h"

namespace tk::cuda {

struct Choosing {
  const DevicePlan& plan;
  TacticOptions tactics;  ///< Without the libraries.
  const ProgramOptions& program;
  Urgency urgency;

  JitOptions jit() const { return {urgency, program.cache, plan.environment().options.threads}; }
};

/// By what the cache remembers, or else by the cost model. Launches nothing and does not wait.
CompiledTactics modelled_tactics(const Choosing& choosing);

struct Trial {
  Bindings sizes;
  /// Gives the tactics that the candidates' results are checked against.
  std::function<CompiledTactics()> reference;
  std::function<void()> checkpoint;  ///< Called often, and may throw.
  /// Held while it has memory and launches, if that is in the background. Until it is free, the
  /// candidates compile.
  std::mutex& stopwatch;
};

/// By what the cache remembers, or else by timing the candidates, the libraries' among them. One
/// whose result differs from the reference's never wins. Without memory to time in, the cost model
/// chooses; or if that is not urgent, it throws `Abandoned`. The GPU's context must be current.
std::pair<CompiledTactics, TacticChoices> timed_tactics(const Choosing& choosing,
                                                        const Trial& trial);

}  // namespace tk::cuda
