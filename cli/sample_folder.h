#pragma once

#include <string>
#include <vector>

#include "kiln/analysis.h"

namespace cli {

/// One sample for each .npz file and each ONNX test_data_set_* folder in `folder`, in the order of
/// their names. Fails if there is none.
std::vector<kiln::Sample> read_samples(const std::string& folder);

}  // namespace cli
