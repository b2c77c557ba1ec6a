#pragma once

// A generated function computes a few neighbouring elements, which the index "lane" counts.

#include <bitset>

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

/// Whether `dim` differs between lanes. A gathered index that does has "[lane]" in its name.
bool varies(const Dim& dim);
Dim at_lane(const Dim& dim, const Dim& lane);

/// Aligned vectors that between them hold the elements of some lanes, as where those swap in pairs,
/// take every second element, or repeat one.
struct LaneLoads {
  int width;
  Dims starts;
  /// For each lane that is wanted, its place among the elements of all the vectors.
  std::vector<std::optional<int>> places;
};

/// Nothing unless they take at most half as many loads as single elements would.
std::optional<LaneLoads> plan_lane_loads(const GroupContext& context, const Location& location,
                                         int lane_count, std::bitset<32> wanted);

}  // namespace tk::cuda
