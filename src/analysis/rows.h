#pragma once

// Proves that a graph keeps the rows of a batch apart, so that the requests of different callers
// may be joined along the first axis of every input, and the outputs split again.

#include <optional>
#include <string>

#include "ir/graph.h"

namespace tk::analysis {

/// Nothing if each row of every output follows from the same row of the inputs alone, whatever its
/// position and however many there are. Otherwise the reason, which names the node. If the number
/// of rows is fixed, it shows only that no row reads another.
///
/// It takes every input to have the same number of rows. It goes by the primitives and not by
/// values, so it errs only towards a reason.
std::optional<std::string> why_rows_mix(const Graph& graph);

}  // namespace tk::analysis
