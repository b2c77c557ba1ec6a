#pragma once

#include "ir/ops.h"

namespace tk {

/// An element of attention's mask that is this low takes the place of its score, and is not added
/// to it. Only a score that is not finite can tell the difference.
constexpr float kHidingMask = -1e30F;

inline Value masked_scores(Value scores, Value mask) {
  return select(binary(Op::less_equal, mask, scalar_like(mask, kHidingMask)), mask, scores + mask);
}

}  // namespace tk
