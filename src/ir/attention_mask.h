#pragma once

#include "ir/ops.h"

namespace tk {

/// An element of attention's mask that is this low takes the place of its score, and is not added
/// to it. Only a score that is not finite can tell the difference.
constexpr float kHidingMask = -1e30F;

inline Value masked_scores(Value scores, Value mask) {
  return select(binary(Op::less_equal, mask, scalar_like(mask, kHidingMask)), mask, scores + mask);
}

/// Keys or values [B, G, T, E] with zeros past all of attention's `lengths`, for where it is
/// spelled out. A weight of 0 does not hide a NaN.
inline Value used_part(Value v, Value lengths) {
  const Value position = iota(v.graph(), {1, 1, v.dim(2), 1}, 2);
  const Value end = cast(reduce(Reduction::max, lengths, {2}), DType::i64);
  return select(binary(Op::less, position, end), v, scalar_like(v, 0));
}

}  // namespace tk
