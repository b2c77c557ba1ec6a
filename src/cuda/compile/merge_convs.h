#pragma once

#include <memory>

#include "ir/graph.h"

namespace tk::cuda {

/// Makes one convolution of a sum of them, whose terms then never pass through memory:
///
///   conv(x, v) + conv(x, w) = conv(x, v + w)       branches that training left side by side
///   conv(x, v) + conv(y, w) = conv([x y], [v w])   a block's last 1 x 1 filters and its shortcut's
///
/// Null if there is none.
std::shared_ptr<Graph> merge_convs(const Graph& graph);

}  // namespace tk::cuda
