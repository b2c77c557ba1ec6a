#pragma once

#include "cuda/driver/gpu.h"
#include "ir/graph.h"

namespace tk::cuda {

/// A convolution of ragged channels, or a transposed one, as products that fill the tensor cores.
/// No zero is added to the weights where it would meet a real value, since that may be a NaN. None
/// if the node stays.
Value legalize_conv(const Node& node, const Values& inputs, const Gpu& gpu, bool tf32);

}  // namespace tk::cuda
