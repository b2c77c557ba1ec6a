#pragma once

// The families behind `ordering_candidates`.

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

/// scan and compact.
Candidates scan_candidates(const GroupContext& context);
Tactic sort_tactic(const GroupContext& context);
Tactic scatter_tactic(const GroupContext& context);
Tactic suppress_tactic(const GroupContext& context);

}  // namespace tk::cuda
