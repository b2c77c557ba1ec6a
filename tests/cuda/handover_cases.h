#pragma once

#include "cuda/cases.h"

namespace tk::cuda {

/// Norms and loops whose work Hopper's products take over.
std::vector<Case> handover_cases();

}  // namespace tk::cuda
