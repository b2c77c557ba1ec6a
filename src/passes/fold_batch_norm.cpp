// (conv(x, w) + b) * s + t = conv(x, w * s) + (b * s + t), for constants with one value a channel.
// The same holds for a matmul's columns. Quantized weights cannot take s, so it stays one factor.

#include <algorithm>
#include <cmath>

#include "ir/derivation.h"
#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk {
namespace {

/// A scale that is everywhere below this could take the weights out of half precision's range.
constexpr double kSmallestScale = 0x1p-10;
/// One that is everywhere above this is a change of units, which `lower_precision` has to see.
constexpr double kLargestScale = 0x1p10;

/// product * scale + bias. The product is in the old graph; the others are in the new one, or none.
struct Affine {
  Value product;
  Value scale;
  Value bias;
  Value plain_bias;  ///< In the old graph, if adding it is all that has been done to the product.
};

bool is_per_channel(Value x, Value product) {
  const int channels = product.is(Op::matmul) ? product.rank() - 1 : 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != 1 && (axis != channels || x.dim(axis) != product.dim(axis))) return false;
  }
  return x.is(Op::constant);
}

/// Any finite scale suits a quantized product, which takes it in float32.
bool is_moderate_scale(const Tensor& values, bool divides, bool quantized) {
  if (!may_read(values)) return true;
  double largest = 0;
  double smallest = INFINITY;
  for (int64_t i = 0; i < values.size(); ++i) {
    const double scale = divides ? 1 / values.real(i) : values.real(i);
    if (!std::isfinite(static_cast<float>(scale))) return false;
    largest = std::max(largest, std::abs(scale));
    smallest = std::min(smallest, std::abs(scale));
  }
  return quantized || (largest >= kSmallestScale && smallest <= kLargestScale);
}

Value scaled_weights(Value product, Value weights, Value scale) {
  if (product.is(Op::matmul)) return weights * scale;
  const Dim& channels = product.dim(1);
  scale = expand(reshape(scale, {scale.dim(1)}), {channels});
  const Dim groups = product.attributes().integer("groups");
  const Dim taps = tk::product(Shape(weights.shape().begin() + 2, weights.shape().end()));
  const Value grouped = reshape(weights, {groups, weights.dim(0) / groups, weights.dim(1), taps});
  const Shape along = product.is(Op::conv) ? Shape{groups, channels / groups, 1, 1}
                                           : Shape{groups, 1, channels / groups, 1};
  return reshape(grouped * reshape(scale, along), weights.shape());
}

class Folder {
 public:
  explicit Folder(const Graph& graph)
      : uses_(graph), sensitive_(find_error_sensitive(graph)), chains_(graph.value_count()) {}

  Value fold(Value x, Rewriter& into) {
    if (x.is(Op::matmul) || x.is(Op::conv) || x.is(Op::conv_transpose)) {
      // In half precision the new weights would be rounded a second time.
      if (x.dtype() == DType::f32 || x.dtype() == DType::f64) chains_[x.id()].product = x;
      return {};
    }
    if ((x.op() < Op::add || x.op() > Op::div) && !is_real_cast(x)) return {};
    Affine chain = chains_[x.input(0).id()];
    if (!chain.product || uses_.count(x.input(0)) != 1) return {};
    const bool quantized = is_quantized_contraction(chain.product);
    if (x.is(Op::cast)) {
      if (quantized) chains_[x.id()] = chain;
      return {};
    }
    // Before a rounding the last bit decides ties, unless moving the scales has changed it anyway.
    if ((sensitive_[x.id()] && !quantized) || !is_per_channel(x.input(1), chain.product)) return {};
    if (x.is(Op::add) && x.input(0) == chain.product) {
      chains_[x.id()] = {.product = chain.product, .plain_bias = x.input(1)};
      return {};
    }
    if (chain.plain_bias) chain = {.product = chain.product, .bias = into[chain.plain_bias]};
    const Value k = cast(into[x.input(1)], chain.product.dtype());
    if (x.is(Op::add) || x.is(Op::sub)) {
      chain.bias = chain.bias ? binary(x.op(), chain.bias, k) : x.is(Op::add) ? k : -k;
    } else if ((quantized || is_replaceable_constant(chain.product.input(1), uses_)) &&
               is_moderate_scale(*x.input(1).constant(), x.is(Op::div), quantized)) {
      chain.scale = binary(x.op(), chain.scale ? chain.scale : scalar_like(k, 1), k);
      if (chain.bias) chain.bias = binary(x.op(), chain.bias, k);
    } else {
      return {};
    }
    chains_[x.id()] = chain;
    return emit(x, chain, into);
  }

 private:
  static Value emit(Value x, const Affine& chain, Rewriter& into) {
    into.graph().set_origin(into[x.input(0)].node().origin);
    into.absorb(chain.product.node());
    into.absorb(x.node());
    Value result = into[chain.product];
    if (chain.scale && is_quantized_contraction(chain.product)) {
      result = result * chain.scale;
    } else if (chain.scale) {
      const Values inputs = into.inputs(chain.product.node());
      result = with_inputs(chain.product,
                           {inputs[0], scaled_weights(chain.product, inputs[1], chain.scale)});
    }
    return cast(chain.bias ? result + chain.bias : result, x.dtype());
  }

  Uses uses_;
  std::vector<bool> sensitive_;
  std::vector<Affine> chains_;
};

}  // namespace

std::shared_ptr<Graph> fold_batch_norm(const Graph& graph) {
  Folder folder(graph);
  return rewrite_if_needed(
      graph, [&](const Node& old, Rewriter& into) { return folder.fold(old.result(), into); });
}

}  // namespace tk
