#pragma once

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

/// Finds the plan's handovers, and adds their buffers. Comes after all that orders its groups.
void plan_handovers(Plan& plan, const TacticOptions& options);

}  // namespace tk::cuda
