#pragma once

#include "format/ports.h"

namespace tk {

/// The graph as it meets the caller's memory: each input and output has the stored shape of its
/// port's format, and a shape output is empty. The rearrangements are views, which fuse into the
/// layers beside them. Gives `graph` itself if there is nothing to change.
std::shared_ptr<const Graph> adapt_boundary(const std::shared_ptr<const Graph>& graph,
                                            std::span<const Port> ports);

}  // namespace tk
