// Weights that are quantized in blocks are decoded where they are read. So a product wants the
// codes of each column side by side, and an embedding wants to pick its rows before it decodes
// them.

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk {
namespace {

/// Applies to `replacement` the views and casts that lead from `source` to `x`.
Value with_steps(Value x, Value source, Value replacement) {
  return x == source ? replacement : with_inputs(x, {with_steps(x.input(0), source, replacement)});
}

/// w = transpose(w'), where w' is computed from the transposed codes, zero points and scales.
Value with_columns_as_rows(Value weights) {
  const std::optional<Dequantization> real = as_blocks(weights);
  if (!real) return {};
  const Value stored = real->codes();
  if (stored.rank() != 2 || !stored.is(Op::constant)) return {};
  Value product = weights;
  for (; !product.is(Op::mul); product = product.input(0)) {
    if (product.is(Op::transpose) || product.rank() < 2 || product.dim(-2) != stored.dim(0) ||
        product.dim(-1) != stored.dim(1)) {
      return {};
    }
  }
  // Each goes under its casts, where folding finds it.
  const auto flipped = [](Value x) {
    const bool is_cast = x.is(Op::cast);
    return cast(transpose(is_cast ? x.input(0) : x, {1, 0}), x.dtype());
  };
  Value rows = flipped(real->decoded);
  if (real->zero_point) rows = rows - flipped(real->zero_point);
  return with_steps(weights, product, transpose(rows * flipped(real->scale), {1, 0}));
}

/// gather(f(a, b), list) = f(gather(a, list), gather(b, list)), down to the constants. None if a
/// step mixes rows.
Value rows_of(Value x, Value list) {
  if (x.dim(0) == 1) return x;
  if (x.is(Op::constant)) return gather(x, list, 0);
  if (x.is(Op::reshape) && x.input(0).is(Op::constant)) return gather(x, list, 0);
  if (!is_elementwise(x.op()) && !is_view(x.op())) return {};
  Values inputs;
  for (const Value input : x.node().inputs) {
    if (input.rank() == 0 || (is_view(x.op()) && !x.is(Op::expand) && input.dim(0) != x.dim(0))) {
      return {};
    }
    if (!inputs.emplace_back(rows_of(input, list))) return {};
  }
  Shape shape = x.shape();
  shape[0] = list.dim(0);
  switch (x.op()) {
    case Op::reshape: return reshape(inputs[0], shape);
    case Op::expand: return expand(inputs[0], shape);
    case Op::transpose:
      return x.attributes().ints("order")[0] == 0 ? with_inputs(x, inputs) : Value();
    case Op::slice: {
      const Ints& steps = x.attributes().ints("steps");
      return steps[0] == 1 ? slice(inputs[0], x.attributes().dims("starts"), steps, shape)
                           : Value();
    }
    default: return with_inputs(x, inputs);
  }
}

}  // namespace

std::shared_ptr<Graph> arrange_blocks(const Graph& graph) {
  const Uses uses(graph);
  return rewrite_if_needed(graph, [&](const Node& old, Rewriter& into) {
    if (old.op == Op::matmul) {
      const std::optional<Dequantization> real = as_blocks(old.inputs[1]);
      if (!real || uses.count(real->codes()) > 1) return Value();
      const Value weights = with_columns_as_rows(into[old.inputs[1]]);
      return weights ? with_inputs(old.result(), {into[old.inputs[0]], weights}) : Value();
    }
    if (old.op != Op::gather || old.attributes.integer("axis") != 0) return Value();
    if (old.inputs[0].dim(0) == 1 || !as_blocks(old.inputs[0])) return Value();
    const Value indices = into[old.inputs[1]];
    const Value rows = rows_of(into[old.inputs[0]], reshape(indices, {product(indices.shape())}));
    return rows ? reshape(rows, old.types[0].shape) : Value();
  });
}

}  // namespace tk
