#pragma once

#include "cuda/cases.h"

namespace tk::cuda {

/// Products whose epilogues gate, crop or write a part of a concatenation, and convolutions that
/// share work between taps or groups.
std::vector<Case> fused_cases();

}  // namespace tk::cuda
