// (a * s) x (w * t) = (a x w) * (s * t), for codes a and w, one s, and one t for each channel of
// the result. What is left of the contraction is what 8-bit tensor cores compute.

#include <algorithm>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk {
namespace {

/// No real model has more views and casts between a dequantization and its contraction.
constexpr int kMaxDepth = 8;

/// cast(codes) * scale, both of one rank.
struct Operand {
  Value codes;
  Value scale;
};

Shape without_unit_axes(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

/// What scales `view` as `scale` does its input, or none if the view mixes the scale's axes.
Value scale_after(Value view, Value scale) {
  Shape shape(view.rank(), 1);
  if (product(scale.shape()) == 1) return reshape(scale, shape);
  if (view.is(Op::transpose)) return with_inputs(view, {scale});
  const Shape& before = view.input(0).shape();
  if (!view.is(Op::reshape) || without_unit_axes(before) != without_unit_axes(view.shape())) {
    return {};
  }
  for (int from = 0, to = 0; to < view.rank(); ++to) {
    if (view.dim(to) == 1) continue;
    while (before[from] == 1) ++from;
    shape[to] = scale.dim(from++);
  }
  return reshape(scale, shape);
}

std::optional<Operand> split(Value x, int depth = 0) {
  if (depth == kMaxDepth) return std::nullopt;
  if (is_real_cast(x)) return split(x.input(0), depth + 1);
  if (is_decoding(x) && (x.dtype() == DType::i32 || is_real(x.dtype()))) {
    return Operand{x.input(0), with_rank(scalar(x.graph(), DType::f32, 1), x.rank())};
  }
  if (is_view(x.op())) {
    const std::optional<Operand> source = split(x.input(0), depth + 1);
    const Value scale = source ? scale_after(x, source->scale) : Value();
    if (!source || !scale) return std::nullopt;
    return Operand{with_inputs(x, {source->codes}), scale};
  }
  const std::optional<Dequantization> real = as_dequantization(x);
  if (!real || real->zero_point) return std::nullopt;
  return Operand{real->codes(), cast(real->scale, DType::f32)};
}

/// The result of the old graph's `x` in float32, if it is a contraction that suits codes.
Value on_codes(Value x, const Rewriter& into) {
  if (!x.is(Op::matmul) && !x.is(Op::conv)) return {};
  const std::optional<Operand> data = split(into[x.input(0)]);
  const std::optional<Operand> weights = data ? split(into[x.input(1)]) : std::nullopt;
  if (!data || !weights || !suits_codes(x, data->codes, weights->codes)) return {};
  if (!under_views(weights->codes).is(Op::constant)) return {};
  Shape channels(x.rank(), 1);
  const Dim& count = weights->scale.dim(x.is(Op::matmul) ? -1 : 0);
  channels[x.is(Op::matmul) ? x.rank() - 1 : 1] = count;
  if (product(data->scale.shape()) != 1 || product(weights->scale.shape()) != count) return {};

  into.absorb(x.node());
  const Value sums =
      with_inputs(x, {cast(data->codes, DType::f32), cast(weights->codes, DType::f32)});
  return sums * (data->scale * reshape(weights->scale, channels));
}

/// cast(a x w + bias) for int32. Sums that are read as integers stay as they are, since float32
/// does not hold them all.
Value of_integer_sums(Value x, const Uses& uses, const Rewriter& into) {
  Value sums = x.input(0);
  Value bias;
  if (sums.is(Op::add) && uses.count(sums) == 1) {
    bias = into[sums.input(1)];
    sums = sums.input(0);
  }
  const Value result = uses.count(sums) == 1 ? on_codes(sums, into) : Value();
  return result && bias ? result + cast(bias, DType::f32) : result;
}

}  // namespace

std::shared_ptr<Graph> move_scales(const Graph& graph) {
  const Uses uses(graph);
  return rewrite_if_needed(graph, [&](const Node& old, Rewriter& into) {
    const Value x = old.result();
    if (!is_real(x.dtype())) return Value();
    const bool converts_sums = x.is(Op::cast) && x.input(0).dtype() == DType::i32;
    const Value result = converts_sums ? of_integer_sums(x, uses, into) : on_codes(x, into);
    return result ? cast(result, x.dtype()) : result;
  });
}

}  // namespace tk
