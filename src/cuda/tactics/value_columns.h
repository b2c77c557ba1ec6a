#pragma once

// In TF32, `wgmma` takes an attention's values only with their keys contiguous. A launch of its own
// puts them so, in the group's scratch buffer.

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

/// The bytes for that. 0 at the sizes where it is not done.
Dim value_columns_size(const Node& attention, const Gpu& gpu, const Indexer& indexer);

Launch store_value_columns(const GroupContext& context);
/// Of [keys, features, heads, batch], without a box.
TensorMap map_value_columns(const GroupContext& context);

}  // namespace tk::cuda
