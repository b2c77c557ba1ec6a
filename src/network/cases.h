#pragma once

#include "network/scope.h"

namespace tk {

/// Lowers what `wanted` needs of the top-level block, whose inputs are `arguments`.
///
/// A graph's ranks are static. Where one of the model's depends on a size or a value, the nodes
/// from there to where the ranks agree again are lowered once for each case, into a `branch`. A
/// case that the model cannot run in is left out, and becomes a requirement.
std::vector<Output> lower_by_cases(Scope& scope, const Block& block, const Operands& arguments,
                                   const NetworkTensors& wanted);

}  // namespace tk
