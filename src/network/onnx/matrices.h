#pragma once

#include "ir/graph.h"

namespace tk {

/// NumPy's matmul, which also takes vectors.
Value matrix_product(Value a, Value b);
/// `x` with its last two axes exchanged.
Value transposed(Value x);
/// Einstein summation, with NumPy's notation.
Value einsum(std::string_view equation, const Values& operands);

class Call;

/// ONNX Runtime's `Inverse`, which pivots as `Det` does.
Value lower_inverse(const Call& c);

}  // namespace tk
