#pragma once

// The activations that recurrent layers and fused operators also name.

#include "ir/graph.h"

namespace tk {

Value relu(Value x);
Value leaky_relu(Value x, double alpha);
Value elu(Value x, double alpha);
Value hard_sigmoid(Value x, double alpha, double beta);
Value softplus(Value x);
Value softsign(Value x);
/// x * sigmoid(alpha * x)
Value swish(Value x, double alpha = 1);
/// Of a sum of exponentials that were shifted by their greatest, it keeps the 1 apart from the
/// other terms, which would vanish beside it.
Value logarithm(Value x);
Value log_softmax(Value x, int64_t axis);

}  // namespace tk
