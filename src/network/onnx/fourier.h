#pragma once

#include "network/region.h"

namespace tk {

/// The discrete Fourier transform [2, n, signals] of `x` [1 or 2, n, signals], whose first axis
/// holds the real part and the imaginary one. It takes n log n steps for any n, and is not scaled.
Value fourier_transform(Region& region, Value x, bool is_inverse);

}  // namespace tk
