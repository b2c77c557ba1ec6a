#pragma once

// Rotary embeddings, as exporters and the lowering of ONNX's operator spell them.

#include <optional>

#include "ir/graph.h"

namespace tk {

/// With `a` and `b` the halves of the last axis of `x`: a * cos - b * sin, and then b * cos +
/// a * sin. The tables are as long as `x`, or serve both halves. They have its rank, and do not
/// enlarge it.
struct Rotation {
  Value x;
  Value cos;
  Value sin;
};

std::optional<Rotation> as_rotation(Value y);

/// Each element in the place of its neighbour: a gather along the last axis, by 1, 0, 3, 2 and so
/// on.
Value swap_neighbours(Value x);
bool swaps_neighbours(const Node& node);

}  // namespace tk
