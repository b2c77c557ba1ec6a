#include "cuda/compile/legalize.h"

#include <cmath>

#include "cuda/tactics/tactics.h"
#include "eval/eval.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk::cuda {
namespace {

/// Computes a chain of movements of constants now, so that it is a weight like any other.
Value folded(Value value) {
  if (value.is(Op::constant)) return value;
  std::vector<Tensor> inputs;
  for (const Value input : value.node().inputs) inputs.push_back(*folded(input).constant());
  return constant(value.graph(), evaluate(value.node(), inputs));
}

Value decompose_attention(const Node& node, const Values& inputs) {
  const DType dtype = inputs[0].dtype();
  const DType wide = dtype == DType::f64 ? dtype : DType::f32;
  const Value q = cast(inputs[0], wide);
  const Value k = cast(inputs[1], wide);
  const Value v = cast(inputs[2], wide);
  // The heads of a group become more queries.
  const auto by_group = [&](Value x) {
    return q.dim(1) == k.dim(1)
               ? x
               : reshape(x, {q.dim(0), k.dim(1), q.dim(1) / k.dim(1) * q.dim(2), x.dim(3)});
  };
  const auto by_head = [&](Value x) {
    return reshape(x, {q.dim(0), q.dim(1), q.dim(2), x.dim(3)});
  };

  Value scores =
      by_head(matmul(by_group(q), transpose(k, {0, 1, 3, 2}))) * node.attributes.real("scale");
  const Value hidden = scalar_like(scores, -INFINITY);
  if (inputs.size() == 4) scores = scores + cast(inputs[3], wide);
  if (node.attributes.flag("causal")) {
    Graph& graph = q.graph();
    const Shape shape = scores.shape();
    const Value last = iota(graph, shape, 2) + dims_tensor(graph, {k.dim(2) - q.dim(2)}, {});
    scores = select(binary(Op::less_equal, iota(graph, shape, 3), last), scores, hidden);
  }
  Value result = by_head(matmul(by_group(softmax(scores)), v));
  if (node.attributes.flag("zero_masked")) {
    const Value sees_nothing = binary(Op::equal, reduce(Reduction::max, scores, {3}), hidden);
    result = select(sees_nothing, scalar_like(result, 0), result);
  }
  return cast(result, dtype);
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

/// A 2-D convolution of one group, with constant weights.
struct Conv {
  Value x;
  Value weights;
  Window window;
  Shape result;

  int64_t channels() const { return weights.dim(1).value(); }
  Ints filter() const { return {weights.dim(2).value(), weights.dim(3).value()}; }
  /// Whether the windows cover the image without gaps or overlap.
  bool tiles() const {
    return window.strides == filter() && window.dilations == Ints{1, 1} &&
           window.before == Dims{0, 0} && window.after == Dims{0, 0};
  }
};

/// conv(x, w) = patches(x) w'
Value patches_times_weights(const Conv& c) {
  const auto [n, filters, p, q] = std::tuple(c.result[0], c.result[1], c.result[2], c.result[3]);
  const Ints filter = c.filter();
  const Dim k = c.channels() * filter[0] * filter[1];
  Value x = slice(c.x, Dims(4, 0), Ints(4, 1), {n, c.channels(), p * filter[0], q * filter[1]});
  x = transpose(reshape(x, {n, c.channels(), p, filter[0], q, filter[1]}), {0, 2, 4, 1, 3, 5});
  const Value weights = folded(reshape(c.weights, {filters, k}));
  return move_axis(matmul(reshape(x, {n, p, q, k}), transpose(weights, {1, 0})), 3, 1);
}

/// conv_transpose(x, w) = x w, with each row of the product laid out as a patch.
Value product_as_patches(const Conv& c) {
  const Ints filter = c.filter();
  const Dim filters = c.result[1];
  const Value weights = folded(reshape(transpose(c.weights, {2, 3, 1, 0}),
                                       {filters * filter[0] * filter[1], c.weights.dim(0)}));
  const Value product = matmul(move_axis(c.x, 1, 3), transpose(weights, {1, 0}));
  const Value patches =
      reshape(product, {c.x.dim(0), c.x.dim(2), c.x.dim(3), filter[0], filter[1], filters});
  return reshape(transpose(patches, {0, 5, 1, 3, 2, 4}), c.result);
}

/// With a vertical stride of 2, two rows of the image become one of twice the channels. That halves
/// the taps, each of which costs TMA the same however few channels it has.
Conv pair_rows(Conv c) {
  const Value zero = scalar_like(c.x, 0);
  const auto paired = [&](Value x, const Dim& before, const Dim& after, const Dim& pairs) {
    x = slice_axis(pad(x, zero, {0, 0, before, 0}, {0, 4 - c.channels(), after + 1, 0}), 2, 0,
                   2 * pairs);
    x = transpose(reshape(x, {x.dim(0), 4, pairs, 2, x.dim(3)}), {0, 3, 1, 2, 4});
    return reshape(x, {x.dim(0), 8, pairs, x.dim(4)});
  };
  const int64_t taps = (c.filter()[0] + 1) / 2;
  c.x = paired(c.x, c.window.before[0], c.window.after[0], c.result[2] + taps - 1);
  c.weights = folded(paired(c.weights, 0, 0, taps));
  c.window.strides[0] = 1;
  c.window.before[0] = c.window.after[0] = 0;
  return c;
}

/// Tensor cores take channels in runs of 16 bytes, so zeros are added to the image and the weights.
/// With very few channels the padding along the width is made real as well. A row of the filter
/// then meets one run of memory, and counts as a single tap.
Value pad_channels(Conv c) {
  const int64_t stride = c.window.strides[1];
  const int64_t taps = c.filter()[1];
  const int64_t pixel = c.channels() <= 4 && stride % 2 == 0 ? 4 : 8;
  const bool joins_taps =
      c.channels() <= 8 && c.window.dilations[1] == 1 && taps > 1 && taps * pixel <= 64;
  const int64_t extra = (joins_taps ? pixel : (c.channels() + 7) / 8 * 8) - c.channels();
  const int64_t extra_taps = joins_taps ? power_of_two(taps * pixel, 16, 64) / pixel - taps : 0;

  const Value zero = scalar_like(c.x, 0);
  const Value weights = folded(pad(c.weights, zero, Dims(4, 0), {0, extra, 0, extra_taps}));
  if (!joins_taps) return conv(pad(c.x, zero, Dims(4, 0), {0, extra, 0, 0}), weights, c.window);
  const Value x =
      pad(c.x, zero, {0, 0, 0, c.window.before[1]}, {0, extra, 0, c.window.after[1] + extra_taps});
  c.window.before[1] = c.window.after[1] = 0;
  return conv(slice_axis(x, 3, 0, (c.result[3] - 1) * stride + taps + extra_taps), weights,
              c.window);
}

Value restate_conv(const Node& node, const Values& inputs) {
  const Conv c{inputs[0], inputs[1], Window::of(node.attributes), node.types[0].shape};
  if (c.x.rank() != 4 || !c.weights.is(Op::constant) || c.weights.constant()->size() == 0 ||
      node.attributes.integer("groups") != 1 || c.result[2] == 0 || c.result[3] == 0) {
    return {};
  }
  if (node.op == Op::conv_transpose) return c.tiles() ? product_as_patches(c) : Value();
  if (!is_half(c.x.dtype()) || c.channels() % 8 == 0 || (c.x.dim(2) == 1 && c.x.dim(3) == 1))
    return {};
  const bool whole_runs = c.channels() * c.filter()[0] * c.filter()[1] % 8 == 0;
  if (c.tiles() && whole_runs) return patches_times_weights(c);
  const bool pairs = c.channels() <= 4 && c.window.strides[0] == 2 && c.window.dilations[0] == 1 &&
                     c.filter()[0] > 1 && c.filter()[1] <= 8;
  return pad_channels(pairs ? pair_rows(c) : c);
}

}  // namespace

std::shared_ptr<Graph> legalize(const Graph& graph, const Gpu& gpu) {
  return rewrite(graph, [&](const Node& node, Rewriter& into) {
    if (node.op == Op::attention && !has_attention_kernel(node, gpu))
      return decompose_attention(node, into.inputs(node));
    if (node.op == Op::conv || node.op == Op::conv_transpose)
      return restate_conv(node, into.inputs(node));
    if (node.op == Op::concat)
      return concat_in_stages(into.inputs(node), node.attributes.integer("axis"));
    return Value();
  });
}

}  // namespace tk::cuda
