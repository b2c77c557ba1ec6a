#pragma once

// Which groups of a plan may run side by side. Each stream runs its groups in order.

#include "plan/plan.h"

namespace tk {

struct StreamAssignment {
  struct Entry {
    int stream = 0;
    std::vector<int> awaits;  ///< Earlier groups of other streams that must end before it starts.
    bool is_awaited = false;
  };

  int count = 1;
  std::vector<Entry> steps;  ///< For each group. Empty if there is one stream.
};

/// Spreads independent groups over one stream and at most `extra` more. A buffer's lifetime is
/// lengthened to the last group that may run beside one of its users, so that the arena adds no
/// hazard.
StreamAssignment assign_streams(Plan& plan, int extra);

}  // namespace tk
