#pragma once

#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace cli {

/// Lines that show a tensor at a glance: its values or those at its ends, then their range and
/// mean, where the largest is, and how many are not finite.
std::vector<std::string> summarize(const kiln::Tensor& tensor);

}  // namespace cli
