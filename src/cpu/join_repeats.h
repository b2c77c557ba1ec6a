#pragma once

#include <memory>

#include "ir/graph.h"

namespace tk::cpu {

/// Makes one step of repeats along several axes, as in enlarging an image, where each would be a
/// copy.
std::shared_ptr<const Graph> join_repeats(std::shared_ptr<const Graph> graph);

}  // namespace tk::cpu
