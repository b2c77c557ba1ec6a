#pragma once

// The least that a primitive has to compute and to read, whichever kernel runs it.

#include "ir/graph.h"

namespace tk {

/// Two for each product of a matmul, a convolution or attention. 0 for other primitives.
double count_flops(const Node& node, const Bindings& bindings);

/// What a primitive multiplies: the 8-bit type if both factors are cast from one.
DType factor_type(const Node& node);

/// How many different elements of an input are read to give `wanted` elements of the result.
int64_t elements_read(const Node& node, size_t position, int64_t wanted, const Bindings& bindings);

}  // namespace tk
