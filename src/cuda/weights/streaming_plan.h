#pragma once

// Which weights stay on the device, and how the others pass through scratch memory in a run.

#include <span>
#include <vector>

#include "plan/arena.h"

namespace tk::cuda {

struct StreamableWeight {
  size_t size = 0;
  bool is_reused = false;  ///< Several steps read it, and it would hold its scratch between them.
};

/// Those to keep on the device, within the budget. `weights` are in the order of their use.
std::vector<bool> choose_resident(std::span<const StreamableWeight> weights, size_t budget);

/// One weight that is copied to the device in each run.
struct Transfer {
  int buffer = 0;
  Lifetime use;  ///< Its size, and the first and the last step that read it.
  const void* from = nullptr;
  size_t offset = 0;  ///< In the scratch memory.
};

/// The transfers that share a first step are a batch. A batch is copied while the steps from the
/// batch before it run, so it has its memory from then on.
struct StreamingPlan {
  std::vector<Transfer> transfers;  ///< In order of their first steps.
  size_t scratch_size = 0;
};

/// Orders the transfers and gives them offsets.
StreamingPlan plan_transfers(std::vector<Transfer> transfers);

}  // namespace tk::cuda
