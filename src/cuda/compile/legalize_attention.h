#pragma once

#include <map>

#include "cuda/driver/gpu.h"
#include "ir/rewrite.h"

namespace tk::cuda {

/// Restates the attention nodes of one graph for the fused kernels, or else as products and a
/// softmax.
class AttentionLegalizer {
 public:
  AttentionLegalizer(const Graph& graph, const Gpu& gpu, bool tf32)
      : uses_(graph), gpu_(gpu), tf32_(tf32) {}

  Value operator()(const Node& node, Values inputs);

 private:
  bool has_kernel(const Node& node, const Values& inputs) const;
  bool shares_mask(const Node& node) const;
  Value with_short_indices(Value gather);
  Value with_folded_bias(Value mask, int depth);
  /// The fifth input of attention, or none where it would not pay.
  Value spans_of(Value mask, const Dim& queries, const Dim& keys);

  Uses uses_;
  const Gpu& gpu_;
  bool tf32_;
  std::map<std::pair<int, uint64_t>, Value> spans_;  ///< Layers share their masks.
  std::map<int, Value> masks_;
  std::map<int, Value> short_indices_;
  int64_t foldable_elements_ = 1 << 24;  ///< Of the biases still to come, which become weights.
};

}  // namespace tk::cuda
