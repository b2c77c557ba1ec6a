#pragma once

#include <map>

#include "ir/rewrite.h"
#include "plan/fusion.h"

namespace tk {

/// A concatenation, or a value with a few zeros after each row, that a kernel needs in memory.
/// Instead of a copy, the producers of its parts write them into their places.
struct Whole {
  Value value;
  AxisOrder order;
  int64_t axis;  ///< Along which the parts lie. That of a `pad` is the innermost.
  Values parts;
  Value within;  ///< A longer one that begins with the same parts, and whose memory this shares.
};

/// By the id of the value.
std::map<int, Whole> find_wholes(const Graph& graph, const Uses& uses, const Fusion& fusion,
                                 const Demands& demands);

}  // namespace tk
