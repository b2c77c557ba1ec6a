#pragma once

#include "network/call.h"

namespace tk {

/// The weight of a sample at some distance from the point that is interpolated.
struct Filter {
  bool is_cubic = false;
  double cubic_coefficient = -0.75;

  int radius() const { return is_cubic ? 2 : 1; }

  Value weight(Value offset) const {
    const Value d = unary(Op::abs, offset);
    if (!is_cubic) return clamp(1.0 - d, 0, 1);
    const double a = cubic_coefficient;
    const Value near = (d * (a + 2) - (a + 3)) * d * d + 1;
    const Value far = (((d - 5) * d + 8) * d - 4) * a;
    return select(d <= 1, near, select(d < 2, far, 0));
  }
};

/// An interpolated value in the type of the data, rounded if that is an integer.
inline Value round_to(Value x, DType dtype) {
  return cast(is_float(dtype) || !is_float(x.dtype()) ? x : unary(Op::round, x), dtype);
}

}  // namespace tk
