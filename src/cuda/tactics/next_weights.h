#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tk::cuda {

/// Adds `prefetch_next_weights()`, by which a kernel that leaves the memory idle has the L2 cache
/// fetch up to `size` bytes, evenly spread, of the weights of the next so many products.
void add_next_weights(KernelWriter& kernel, const GroupContext& context, int products,
                      int64_t size);

}  // namespace tk::cuda
