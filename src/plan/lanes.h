#pragma once

// Which groups of a plan may run side by side. A lane runs its groups in order, as a stream does.

#include "plan/plan.h"

namespace tk {

struct Lanes {
  struct Step {
    int lane = 0;
    std::vector<int> awaits;  ///< Earlier groups of other lanes that must end before it starts.
    bool is_awaited = false;
  };

  int count = 1;
  std::vector<Step> steps;  ///< For each group. Empty if there is one lane.
};

/// Spreads independent groups over one lane and at most `extra` more. A buffer's lifetime is
/// lengthened to the last group that may run beside one of its users, so that the arena adds no
/// hazard.
Lanes assign_lanes(Plan& plan, int extra);

}  // namespace tk
