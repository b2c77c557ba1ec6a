#include "cuda/compile/legalize.h"

#include "cuda/compile/legalize_attention.h"
#include "cuda/compile/legalize_conv.h"
#include "cuda/compile/split_gated.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk::cuda {
namespace {

/// Each element of a concatenation tests each part, so one of many parts becomes a tree.
Value concat_in_stages(Values parts, int64_t axis) {
  constexpr int64_t kMost = 32;
  while (std::ssize(parts) > kMost) {
    Values joined;
    for (int64_t first = 0; first < std::ssize(parts); first += kMost) {
      joined.push_back(concat(
          {parts.begin() + first, parts.begin() + std::min(first + kMost, std::ssize(parts))},
          axis));
    }
    parts = std::move(joined);
  }
  return concat(std::move(parts), axis);
}

}  // namespace

std::shared_ptr<Graph> legalize(const Graph& graph, const Gpu& gpu, bool tf32) {
  tf32 = tf32 && gpu.has_mma(DType::f32);
  AttentionLegalizer legalize_attention(gpu, tf32);
  const GatedSplitter split_gated(graph);
  return rewrite(graph, [&](const Node& node, Rewriter& into) {
    switch (node.op) {
      case Op::attention: return legalize_attention(node, into.inputs(node));
      case Op::conv:
      case Op::conv_transpose: return legalize_conv(node, into.inputs(node), gpu, tf32);
      case Op::concat: return concat_in_stages(into.inputs(node), node.attributes.integer("axis"));
      case Op::matmul:
      case Op::add:
      case Op::slice: return split_gated(node, into);
      default: return Value();
    }
  });
}

}  // namespace tk::cuda
