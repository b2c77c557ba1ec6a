#pragma once

#include "plan/plan.h"

namespace tk {

/// Whether a primitive has a kernel of its own.
inline bool is_heavy(Op op) { return !is_source(op) && !is_elementwise(op) && !is_movement(op); }

struct Fusion {
  std::vector<Group> groups;      ///< In the order that they run, with no buffers yet.
  std::vector<AxisOrder> orders;  ///< By value: the layout that costs its producer least.

  /// Whether `group` can store its `member` in `order` at no greater cost than a copy has.
  bool can_store(const Group& group, Value member, const AxisOrder& order,
                 const Demands& demands) const;
};

/// The first half of `make_plan`.
Fusion fuse(const Graph& graph, const Demands& demands, const Indexer& indexer);

}  // namespace tk
