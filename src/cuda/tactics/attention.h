#pragma once

// What the fused attention kernels ask of a graph and of a plan.
//
// On this device attention without lengths may have a fifth input, the *spans* of its mask, as
// float32 of shape [B or 1, 1, S or 1, 4]. For each row they give the first key that is not hidden;
// the last such key, or if there is none the greatest element; the number of zeros; and the least
// element. Kernels skip the tiles of keys outside, and do not read a mask that is zero inside.

#include "cuda/codegen/tactic.h"

namespace tk::cuda {

/// Of float32, or of a half type. A mask, lengths or causality `hides_keys`.
int max_head_size(DType dtype, bool hides_keys, const Gpu& gpu);
/// 1 at the sizes where there are spans, and 0 where they have no rows.
Dim are_spans_worthwhile(const Dim& queries, const Dim& keys);

Need attention_need(const Node& attention, size_t position, const Indexer& indexer);

Candidates attention_candidates(const GroupContext& context);

}  // namespace tk::cuda
