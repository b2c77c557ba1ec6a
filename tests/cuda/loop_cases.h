#pragma once

#include "cuda/cases.h"

namespace tk::cuda {

/// Loops that take over the norms of heads, or whose lanes lie scattered, and concatenations along
/// outer axes that need no loop.
std::vector<Case> loop_cases();

}  // namespace tk::cuda
