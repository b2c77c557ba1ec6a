#include "cuda/compile/legalize.h"

#include "cuda/compile/legalize_attention.h"
#include "cuda/compile/legalize_conv.h"
#include "cuda/compile/split_gated.h"
#include "cuda/tactics/contraction.h"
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

/// A product of few results and great depth has too few tiles for the GPU, and so becomes a batch
/// of shallow ones and their sum. None if the node stays.
Value matmul_in_parts(const Node& node, const Values& inputs) {
  constexpr int64_t kLeastDepth = 8192;
  constexpr int64_t kPartDepth = 512;
  constexpr int64_t kLongestSide = 128;
  constexpr int64_t kMostMatrices = 16;
  const auto& [dtype, shape] = node.types[0];
  const Dim depth = inputs[0].dim(-1);
  const int64_t rank = std::ssize(shape);
  if (!is_float(dtype) || is_quantized(node) || !depth.is_constant() ||
      depth.value() < kLeastDepth ||
      max(shape[rank - 2], shape[rank - 1]).range().high > kLongestSide ||
      product(Shape(shape.begin(), shape.end() - 2)).range().low > kMostMatrices) {
    return {};
  }
  // The parts' results must not be rounded to half precision.
  const Value a = cast(inputs[0], is_half(dtype) ? DType::f32 : dtype);
  const Value b = cast(inputs[1], a.dtype());
  const int64_t parts = depth.value() / kPartDepth;
  const int64_t whole = parts * kPartDepth;
  const auto cut = [&](Value x, int64_t axis) {
    Shape sizes = x.shape();
    sizes[axis] = kPartDepth;
    sizes.insert(sizes.begin() + axis, parts);
    return reshape(slice_axis(x, axis, 0, whole), sizes);
  };
  const Value products = matmul(move_axis(cut(a, rank - 1), rank - 1, rank - 2), cut(b, rank - 2));
  Value sum = reshape(reduce(Reduction::sum, products, {rank - 2}), shape);
  if (const int64_t rest = depth.value() - whole; rest > 0)
    sum = sum + matmul(slice_axis(a, rank - 1, whole, rest), slice_axis(b, rank - 2, whole, rest));
  return cast(sum, dtype);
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
        if (const Value parted = matmul_in_parts(node, into.inputs(node))) return parted;
        [[fallthrough]];
      case Op::add:
      case Op::slice: return split_gated(node, into);
      default: return Value();
    }
  });
}

}  // namespace tk::cuda
