#pragma once

// What `prepare` chooses between. Each may assume that the result has elements.

#include "eval/kernel.h"

namespace tk::host {

struct Array {
  DType dtype;
  Ints shape;

  int64_t size() const { return element_count(shape); }
};

/// A node at known sizes.
struct Problem {
  Op op;
  const Attributes& attributes;
  const Bindings& bindings;
  std::vector<Array> inputs;
  Array result;

  Ints sizes(std::string_view attribute) const {
    return bindings.evaluate(attributes.dims(attribute));
  }
};

Kernel elementwise_kernel(const Problem& problem);

Kernel source_kernel(const Problem& problem);
/// For all movement but `gather` and `update`, and for `bitcast`.
Kernels movement_kernels(const Problem& problem);
Kernel update_kernel(const Problem& problem);

/// The first throws what is wrong.
Kernels check_kernels(const Problem& problem, const Origin& origin);
Kernel gather_kernel(const Problem& problem);
Kernels scatter_kernels(const Problem& problem);
Kernel compact_kernel(const Problem& problem);
Kernel suppress_kernel(const Problem& problem);

Kernel reduce_kernel(const Problem& problem);
Kernel pool_kernel(const Problem& problem);
/// For `arg_reduce`, `scan`, `softmax`, `normalize` and `sort`.
Kernel row_kernel(const Problem& problem);

/// For `matmul`, `conv` and `conv_transpose`.
Kernel product_kernel(const Problem& problem);
Kernel attention_kernel(const Problem& problem);

}  // namespace tk::host
