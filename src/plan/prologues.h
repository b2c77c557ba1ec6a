#pragma once

#include <map>

#include "ir/rewrite.h"
#include "plan/wholes.h"

namespace tk {

/// A heavy primitive, and the position of one of its inputs.
using HeavyInput = std::pair<const Node*, size_t>;

/// The members of the groups whose work is done as a value is read, in the order of the groups.
struct Prologues {
  std::map<HeavyInput, Values> of_operands;
  /// By the id of a loop's root, or of an operand that a loop will have to copy.
  std::map<int, Values> of_loops;
};

/// Takes out of `fusion` the groups whose work the kernel of a later one does.
Prologues take_prologues(Fusion& fusion, const std::map<int, Whole>& wholes, const Uses& uses,
                         const Demands& demands);

}  // namespace tk
