#pragma once

// What the tactics that use Hopper's own instructions share.

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

/// Whether the step may use them. They need 32-bit indices, and sizes to choose tiles by.
bool is_on_hopper(const GroupContext& context);

/// TMA takes addresses and strides that are positive multiples of 16 bytes.
bool is_reachable(const GroupContext& context, const TensorMap& map);

/// `stride`, or for an axis of one element, which has none of its own, one that clears `inner`.
Dim stride_or(const Dim& stride, const Dim& size, const Dim& inner);

/// The types of two operands as `wgmma` spells them, in quotes.
std::string wgmma_types(DType a, DType b);

}  // namespace tk::cuda
