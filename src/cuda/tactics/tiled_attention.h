#pragma once

#include "cuda/tactics/attention_problem.h"

namespace tk::cuda {

/// What the kernels that take many queries at once, on tensor cores, have in common.
/// `kernels/attention.cuh` has the meanings.
class TiledAttention : public AttentionProblem {
 public:
  using AttentionProblem::AttentionProblem;

  /// Kernels for sizes at which spans are empty leave them out.
  bool has_spans() const;
  /// Whether a warp's queries are too many bytes for its registers.
  bool has_wide_heads() const { return head_size() * bit_width(dtype()) > 256 * 16; }
  int slices() const { return (value_size() + 255) / 256; }
  int slice_size() const;
  Dim blocks(int queries_each) const;
  /// Whether blocks of 128 queries would leave multiprocessors idle.
  bool has_few_queries() const;

 protected:
  KernelWriter describe_tiled(int tile_keys, bool has_runs = false) const;
};

/// On `mma.sync`. Empty unless each row of q, k and v is contiguous and aligned.
Candidates flash_tilings(const GroupContext& context);
/// On `wgmma`. The first is the likeliest to be fastest.
Candidates hopper_tilings(const GroupContext& context);

}  // namespace tk::cuda
