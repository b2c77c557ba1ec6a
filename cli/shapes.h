#pragma once

// Shapes as they are typed.

#include <string>
#include <vector>

#include "kiln/kiln.h"

namespace cli {

/// The parts between any of the separators. There is at least one.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// 1x3x224x224, or "scalar". A failure's message starts with `context`.
kiln::Shape parse_sizes(std::string_view text, const std::string& context);

/// Null if none has that name.
const kiln::Shape* find_shape(const std::vector<kiln::NamedShape>& shapes, std::string_view name);

/// NAME=1x3x224x224.
kiln::NamedShape parse_shape(const std::string& argument);

/// Each is NAME=MIN:OPT:MAX, or NAME=DIMS for one shape only.
std::vector<kiln::ShapeRange> parse_ranges(const std::vector<std::string>& arguments);

}  // namespace cli
