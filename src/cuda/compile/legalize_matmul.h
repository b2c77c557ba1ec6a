#pragma once

#include "ir/graph.h"

namespace tk::cuda {

/// The product of `inputs` in a form that the fast kernels take. None if the node stays.
Value legalize_matmul(const Node& node, const Values& inputs, bool tf32);

/// x w, with zeros that fill the last 16 bytes of the depth. `weights` are an expression of
/// constants.
Value matmul_of_whole_runs(Value x, Value weights);

}  // namespace tk::cuda
