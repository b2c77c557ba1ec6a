#pragma once

#include "cuda/cases.h"

namespace tk::cuda {

/// Products of two activations in each layout, and convolutions in wide groups.
std::vector<Case> batched_cases();

}  // namespace tk::cuda
