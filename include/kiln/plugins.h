#pragma once

#include <string>

#include "kiln/result.h"

namespace kiln {

/// Runs the code of a shared library of TensorRT plugins, and offers them to every later build and
/// session of the process. Loading one again does nothing.
KILN_API Status load_plugins(const std::string& library);

}  // namespace kiln
