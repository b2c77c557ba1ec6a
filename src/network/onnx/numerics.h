#pragma once

// For the lowerings that are algorithms rather than formulas.

#include "network/call.h"

namespace tk {

/// Keeps the FP16 and BF16 flags away from what the node adds from here on.
inline void keep_precision(Graph& graph) {
  Origin origin = graph.origin();
  for (std::shared_ptr<const Source>& source : origin) {
    Source kept = *source;
    kept.keeps_precision = true;
    source = std::make_shared<const Source>(std::move(kept));
  }
  graph.set_origin(std::move(origin));
}

/// How often 1 must be doubled to reach `size`, or 2^31 if that is less.
inline Dim doublings(const Dim& size) {
  Dim count = 0;
  for (int bit = 0; bit < 31; ++bit) count = count + less(int64_t{1} << bit, size);
  return count;
}

/// 2 to the power of an int64 value.
inline Value power_of_two(Value exponent) {
  return binary(Op::shift_left, scalar_like(exponent, 1), exponent);
}

}  // namespace tk
