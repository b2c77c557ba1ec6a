#pragma once

#include <map>

#include "ir/rewrite.h"
#include "plan/plan.h"

namespace tk {

/// A heavy primitive, and the position of one of its inputs.
using HeavyInput = std::pair<const Node*, size_t>;
/// The members of the groups whose work is done as an operand is read, in the order of the groups.
using Prologues = std::map<HeavyInput, Values>;

/// Takes out of `groups` those whose work the kernel of a later one does.
Prologues take_prologues(std::vector<Group>& groups, const Graph& graph, const Uses& uses,
                         const Demands& demands);

}  // namespace tk
