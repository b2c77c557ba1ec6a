#pragma once

// Local identities. A rule is given a value whose inputs are already simplified. It returns an
// equal value built in the same graph, which is simplified in its turn, or none. No rule undoes
// another.

#include "passes/simplify/positions.h"

namespace tk {

Value simplify_views(Value x);
Value simplify_broadcasts(Value x);
Value simplify_batches(Value x);
Value simplify_arithmetic(Value x);
Value simplify_windows(Value x);
Value simplify_widenings(Value x);
Value simplify_positions(Value x, Positions& positions);
Value simplify_attention(Value x, Positions& positions);

/// The input of an expand that provably repeats some axes and keeps the rest; otherwise `x`.
Value unexpanded(Value x);

/// The score that `dtype` uses to mean "masked", or anything lower: exp() takes it to exactly 0
/// next to any score that still has digits.
constexpr bool is_mask_fill(double value, DType dtype) {
  return value <= (dtype == DType::f16 ? -65504 : -9.9e8);
}

}  // namespace tk
