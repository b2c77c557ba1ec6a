#include "cuda/compile/legalize.h"

#include <tuple>
#include <utility>

#include "cuda/compile/interleave_gates.h"
#include "cuda/compile/legalize_attention.h"
#include "cuda/compile/legalize_conv.h"
#include "cuda/compile/merge_convs.h"
#include "cuda/compile/merge_quantized.h"
#include "cuda/tactics/contraction.h"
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
  std::shared_ptr<Graph> merged = merge_quantized(graph);
  if (auto further = merge_convs(merged ? *merged : graph)) merged = std::move(further);
  const Graph& source = merged ? *merged : graph;
  tf32 = tf32 && gpu.has_mma(DType::f32);
  AttentionLegalizer legalize_attention(gpu, tf32);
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
      case Op::matmul: return matmul_in_parts(node, into.inputs(node));
      case Op::slice: return interleave_gates(node, into);
      default: return Value();
    }
  });
}

}  // namespace tk::cuda
