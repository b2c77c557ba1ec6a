#pragma once

#include "cuda/cases.h"

namespace tk::cuda {

/// Attention over whole sequences, and over caches that it extends or updates.
std::vector<Case> attention_cases();

}  // namespace tk::cuda
