#pragma once

#include "cuda/cases.h"

namespace tk::cuda {

/// Cases in which one row, result or list of updates takes several blocks or launches.
std::vector<Case> spread_cases();

}  // namespace tk::cuda
