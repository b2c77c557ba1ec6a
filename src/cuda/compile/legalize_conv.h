#pragma once

#include "ir/graph.h"

namespace tk::cuda {

/// A convolution of few channels, or a transposed one, as products that fill the tensor cores. No
/// zero is added to the weights where it would meet a real value, since that may be a NaN. None if
/// the node stays.
Value legalize_conv(const Node& node, const Values& inputs, bool tf32);

}  // namespace tk::cuda
