#pragma once

// The two forms of `--shape`.

#include <string>
#include <vector>

#include "kiln/kiln.h"

namespace cli {

/// NAME=1x3x224x224.
kiln::NamedShape parse_shape(const std::string& argument);

/// Each is NAME=MIN:OPT:MAX, or NAME=DIMS for one shape only.
std::vector<kiln::ShapeRange> parse_ranges(const std::vector<std::string>& arguments);

}  // namespace cli
