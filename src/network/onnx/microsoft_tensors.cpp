// What ONNX Runtime had before ONNX did, or has instead of a few of its nodes.

#include "network/onnx/fields.h"
#include "network/onnx/matrices.h"
#include "network/operators.h"

namespace tk {
namespace {

/// As the standard operator of the same name.
Values lower_namesake(const Call& c) {
  return lower_as(c, c.node().op_type, leading_inputs(c, c.operands().size()), c.attributes());
}

Values lower_causal_conv(const Call& c) {
  refuse_attributes(c, {"ndim"}, 1);
  refuse_attributes(c, {"channels_last", "input_channel_offset", "input_channels", "state_length",
                        "state_update_capacity", "state_window"});
  if (c.integer("state_channels_last", 0) == 1) refuse_attributes(c, {"state_channels_last"});
  return lower_namesake(c);
}

/// With more heads for values than for queries, the keys may have as many as either.
Values lower_linear_attention(const Call& c) {
  refuse_attributes(c, {"state_window"});
  const int64_t heads = c.count("q_num_heads");
  const int64_t states = c.count("kv_num_heads");
  const Dim size = c.of_rank(0, 3).dim(2) / heads;
  const auto for_each_state = [&](Value x) {
    const Dim own = x.dim(2) / size;
    return merge_axes(repeat_each(split_axis(x, 2, {own, size}), 2, states / own), 2, 4);
  };
  Values inputs = leading_inputs(c, 6);
  NetworkAttributes attributes = c.attributes();
  inputs[1] = for_each_state(c.of_rank(1, 3));
  if (heads < states) {
    inputs[0] = for_each_state(c[0]);
    attributes["q_num_heads"] = states;
  }
  return lower_as(c, "LinearAttention", inputs, attributes);
}

Values lower_range(const Call& c) {
  return lower_as(c, "Range", {c[0], c[1], c.has(2) ? c[2] : scalar_like(c[0], 1)});
}

Values lower_unique(const Call& c) {
  const Values results = lower_as(c, "Unique", {c[0]}, {{"sorted", int64_t{0}}});
  return {results[0], results[2], results[3]};
}

Value lower_cdist(const Call& c) {
  const bool is_squared = c.choice("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  // In float64, because the three terms nearly cancel for points that are close.
  const Value a = cast(c.of_rank(0, 2), DType::f64);
  const Value b = transposed(cast(c.of_rank(1, 2), DType::f64));
  const Value lengths = reduce(Reduction::sum, a * a, {1}) + reduce(Reduction::sum, b * b, {0});
  const Value squares = maximum(lengths - matmul(a, b) * 2.0, scalar_like(a, 0));
  return cast(is_squared ? squares : unary(Op::sqrt, squares), c[0].dtype());
}

Value lower_unfold(const Call& c) {
  const int64_t axis = normalize_axis(c.integer("dim", -1), c[0].rank());
  const int64_t size = c.count("size");
  const Dim step = c.count("step", 1);
  const Value starts = arange(c.graph(), (c[0].dim(axis) - size) / step + 1, 0, 2) * step;
  return move_axis(gather(c[0], starts + arange(c.graph(), size, 1, 2), axis), axis + 1, -1);
}

}  // namespace

OperatorGroup microsoft_tensor_operators() {
  std::vector<Operator> rows = {
      {"CDist", lower_cdist, "Euclidean distances and their squares, as in ONNX Runtime."},
      {"CausalConvWithState", lower_causal_conv, "In the form of the standard operator."},
      {"ExpandDims", [](const Call& c) { return lower_as(c, "Unsqueeze", {c[0], flatten(c[1])}); }},
      {"GatherND", lower_namesake},
      {"GridSample", lower_namesake},
      {"Inverse", lower_inverse},
      {"LinearAttention", lower_linear_attention, "`state_window` is refused."},
      {"Pad", lower_namesake},
      {"Range", lower_range},
      {"TorchEmbedding", [](const Call& c) { return lower_as(c, "Gather", {c[0], c[1]}); }},
      {"Trilu", lower_namesake},
      {"UnfoldTensor", lower_unfold},
      {"Unique", lower_unique},
  };
  return {"Tensor operations", kMicrosoftDomain, std::move(rows)};
}

}  // namespace tk
