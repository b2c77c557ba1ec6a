#include "cuda/compile/legalize.h"

#include <tuple>
#include <utility>

#include "cuda/compile/fold_rotations.h"
#include "cuda/compile/interleave_gates.h"
#include "cuda/compile/legalize_attention.h"
#include "cuda/compile/legalize_conv.h"
#include "cuda/compile/legalize_matmul.h"
#include "cuda/compile/merge_convs.h"
#include "cuda/compile/merge_quantized.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk::cuda {
namespace {

/// The parts of a concatenation, with a value in place of the slices that make it up in order.
Values rejoined(const Values& parts, int64_t axis) {
  Values joined;
  Value whole;
  Dim covered = 0;
  size_t first = 0;
  for (const Value part : parts) {
    joined.push_back(part);
    if (!part.is(Op::slice) || part.attributes().ints("steps") != Ints(part.rank(), 1)) {
      whole = {};
      continue;
    }
    const Dim& start = part.attributes().dims("starts")[axis];
    if (start == 0) {
      std::tie(whole, first) = std::pair(part.input(0), joined.size() - 1);
    } else if (part.input(0) != whole || start != covered) {
      whole = {};
    }
    Shape shape = part.shape();
    shape[axis] = covered = start + part.dim(axis);
    if (whole && shape == whole.shape()) {
      joined.resize(first);
      joined.push_back(std::exchange(whole, {}));
    }
  }
  return joined;
}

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
  std::shared_ptr<Graph> merged;
  for (const auto merge : {merge_quantized, merge_convs, fold_rotations}) {
    if (auto further = merge(merged ? *merged : graph)) merged = std::move(further);
  }
  const Graph& source = merged ? *merged : graph;
  tf32 = tf32 && gpu.has_mma(DType::f32);
  AttentionLegalizer legalize_attention(source, gpu, tf32);
  GateInterleaver interleave_gates(source);
  return rewrite(source, [&](const Node& node, Rewriter& into) {
    switch (node.op) {
      case Op::attention: return legalize_attention(node, into.inputs(node));
      case Op::conv:
      case Op::conv_transpose: return legalize_conv(node, into.inputs(node), gpu, tf32);
      case Op::concat: {
        const int64_t axis = node.attributes.integer("axis");
        return concat_in_stages(rejoined(into.inputs(node), axis), axis);
      }
      case Op::matmul: return legalize_matmul(node, into.inputs(node), tf32);
      case Op::slice: return interleave_gates(node, into);
      default: return Value();
    }
  });
}

}  // namespace tk::cuda
