// The plugins of TensorRT and MMDeploy that are layers of a network, rather than its ending.

#include <algorithm>
#include <cmath>

#include "ir/index_check.h"
#include "network/onnx/activations.h"
#include "network/onnx/attention.h"
#include "network/onnx/fields.h"
#include "network/operators.h"

namespace tk {
namespace {

Value instance_norm(const Call& c, Value scales, Value bias) {
  return lower_as(c, "InstanceNormalization", {c[0], scales, bias},
                  {{"epsilon", number(c, "epsilon", 1e-5)}})[0];
}

Value lower_instance_norm(const Call& c) {
  const Value scales = listed_vector(c, "scales", DType::f32);
  const Value y = instance_norm(c, scales, listed_vector(c, "bias", DType::f32));
  return number(c, "relu", 0) > 0 ? leaky_relu(y, number(c, "alpha", 0)) : y;
}

Values lower_group_norm(const Call& c) {
  return lower_as(
      c, "GroupNormalization", {c[0], flatten(c[1]), flatten(c[2])},
      {{"num_groups", counting_number(c, "num_groups", 1)}, {"epsilon", number(c, "eps", 1e-5)}});
}

/// Down and across, from one number, from two, or from two that are each listed twice.
Ints pair_of(const Call& c, std::string_view name, int64_t fallback) {
  const std::vector<double> listed = numbers(c, name);
  if (listed.empty()) return {fallback, fallback};
  const auto whole = [](double x) { return static_cast<int64_t>(std::clamp(x, -0x1p31, 0x1p31)); };
  return {whole(listed.front()), whole(listed.back())};
}

Values deform_conv(const Call& c, Value weights, Value mask, Value bias) {
  const Ints pads = pair_of(c, "padding", 0);
  const double groups = number(c, "groups", 1);
  const double offset_groups = number(c, "deform_groups", 1);
  return lower_as(c, "DeformConv", {c[0], weights, c[1], bias, mask},
                  {{"strides", pair_of(c, "stride", 1)},
                   {"dilations", pair_of(c, "dilation", 1)},
                   {"pads", Ints{pads[0], pads[1], pads[0], pads[1]}},
                   {"group", counting_number(c, "group", groups)},
                   {"offset_group", counting_number(c, "deformable_group", offset_groups)}});
}

Values lower_modulated_deform_conv(const Call& c) {
  return deform_conv(c, c[3], c[2], c.optional(4));
}

/// Each query sums points of each level's map. The maps lie one after another in the values
/// [B, S, H, D], and their sizes are data.
Value lower_deformable_attention(const Call& c) {
  const Value values = c.of_rank(0, 4);
  const Value places = widened(c.of_rank(3, 6));  // [B, Q, H, levels, points, 2]
  const Value sizes = cast(c.of_rank(1, 2), DType::i64);
  const Value height = placed(pick(sizes, 1, 0), 3, 5);
  const Value width = placed(pick(sizes, 1, 1), 3, 5);
  const auto coordinate = [&](int which, Value size) {
    return clamp(pick(places, 5, which), -2, 3) * cast(size, places.dtype()) - 0.5;
  };
  const Value x = coordinate(0, width);
  const Value y = coordinate(1, height);
  const Value first =
      positions(x, 0) * values.dim(1) + placed(cast(c.of_rank(2, 1), DType::i64), 3, 5);
  const Value shares = cast(c.of_rank(4, 5), places.dtype());
  Value sum;
  for (const int corner : {0, 1, 2, 3}) {
    const Value down = unary(Op::floor, y) + (corner >> 1);
    const Value across = unary(Op::floor, x) + (corner & 1);
    const Value row = cast(down, DType::i64);
    const Value column = cast(across, DType::i64);
    const Value is_in_map = (0 <= row) & (row < height) & (0 <= column) & (column < width);
    const Value pixel = (first + row * width + column) * values.dim(2) + positions(x, 2);
    const Value outside = scalar_like(pixel, volume_between(values, 0, 3));
    const Value samples = gather(merge_axes(values, 0, 3), select(is_in_map, pixel, outside), 0);
    const Value weight = (1.0 - unary(Op::abs, down - y)) * (1.0 - unary(Op::abs, across - x));
    const Value term = cast(samples, weight.dtype()) * unsqueeze(weight * shares, 5);
    sum = sum ? sum + term : term;
  }
  return cast(merge_axes(reduce(Reduction::sum, sum, {3, 4}), 3, 6), values.dtype());
}

/// DeBERTa's three kinds of scores, two of which are looked up by the bucket of a distance.
Value lower_disentangled_attention(const Call& c) {
  const Value content = c.of_rank(0, 3);
  const int64_t span = counting_number(c, "span");
  const int64_t near = span / 2;
  const auto middle = static_cast<double>(near);
  const Value offset = positions(content, 1) - positions(content, 2);
  const Value distance = cast(unary(Op::abs, offset), DType::f64);
  const double growth = std::log(static_cast<double>(2 * span - 1) / middle);
  const Value steps = unary(Op::log, distance / middle) * ((middle - 1) / growth * (1 - 1e-7));
  const Value far = cast(unary(Op::ceil, steps) + middle, DType::i64) * unary(Op::sign, offset);
  const Value bucket = clamp_index(select(distance <= middle, offset, far) + Dim(span), 2 * span);
  const Value places = expand(bucket, content.shape());
  const Value to_position = gather_elements(c.of_rank(1, 3), places, 2);
  const Value from_position = gather_elements(transpose(c.of_rank(2, 3), {0, 2, 1}), places, 1);
  return (content + to_position + from_position) * number(c, "factor");
}

/// The last two of a pillar's four coordinates are its row and its column.
Value lower_pillar_scatter(const Call& c) {
  const Value features = c.of_rank(0, 3);
  const Value at = cast(c.of_rank(1, 3), DType::i64);
  expect(c.has_attribute("dense_shape"), "attribute 'dense_shape' is missing");
  const Shape shape = joined({features.dim(0)}, to_shape(pair_of(c, "dense_shape", 0)));
  const Value row = pick(at, 2, 2);
  const Value is_used = positions(row, 1) < reshape(cast(c[2], DType::i64), {shape[0], 1});
  const auto checked = [&](Value x, const Dim& size) {
    return check_index(select(is_used, x, 0), size, Negative::refused, "a coordinate");
  };
  const Value places = flat_index({positions(row, 0), select(is_used, checked(row, shape[1]), -1),
                                   checked(pick(at, 2, 3), shape[2])},
                                  shape);
  const Value zeros = full(c.graph(), features.dtype(), {product(shape), features.dim(2)}, 0);
  const Value dense = scatter(Reduction::none, zeros, flatten(places), merge_axes(features, 0, 2));
  return move_axis(split_axis(dense, 0, shape), 3, 1);
}

Values lower_grid_sampler(const Call& c) {
  const std::string mode =
      numbered_choice(c, "interpolation_mode", 0, {"linear", "nearest", "cubic"});
  const std::string padding =
      numbered_choice(c, "padding_mode", 0, {"zeros", "border", "reflection"});
  return lower_as(c, "GridSample", {c[0], c[1]},
                  {{"mode", mode},
                   {"padding_mode", padding},
                   {"align_corners", c.integer("align_corners", 0)}});
}

Values lower_bicubic(const Call& c) {
  const std::vector<double> factors = numbers(c, "scale_factor");
  expect(!factors.empty(), "attribute 'scale_factor' is missing");
  const std::string transform =
      numbered_choice(c, "align_corners", 0, {"half_pixel", "align_corners"});
  return lower_as(c, "Resize", {c.of_rank(0, 4)},
                  {{"mode", std::string("cubic")},
                   {"coordinate_transformation_mode", transform},
                   {"scales", std::vector<double>{1, 1, factors.front(), factors.back()}}});
}

Values lower_gather_top_k(const Call& c) {
  const int64_t batch_axes = c.of_rank_from(1, 1).rank() - 1;
  return lower_as(c, "GatherND", {c[0], unsqueeze(c[1], -1)}, {{"batch_dims", batch_axes}});
}

/// The anchors at each place of a map. Only the lengths of inputs 1 and 2 count, which are its
/// sides.
Value lower_grid_priors(const Call& c) {
  const Value anchors = c.of_rank(0, 2);
  const Value y = arange(c.graph(), c[1].dim(0), 0, 4) * Dim(counting_number(c, "stride_h"));
  const Value x = arange(c.graph(), c[2].dim(0), 1, 4) * Dim(counting_number(c, "stride_w"));
  const Value column = arange(c.graph(), 4);
  const Value shifts = select(equals(column & scalar_like(column, 1), 0), x, y);
  return merge_axes(anchors + cast(shifts, anchors.dtype()), 0, 3);
}

/// The result and the weights, with the heads folded into the batch.
Values lower_dot_product_attention(const Call& c) {
  Value q = unsqueeze(c.of_rank(0, 3), 1);
  const Value k = unsqueeze(c.of_rank(1, 3), 1);
  const Value v = unsqueeze(c.of_rank(2, 3), 1);
  const Value mask = c.has(3) ? unsqueeze(with_rank(c[3], 3), 1) : Value();
  const double scale = attention_scale(c, q);
  const Value weights = spell_attention(q, k, v, {scale, 0, mask}).weights;
  return {squeeze(attention(q, k, v, {mask, scale}), 1), cast(squeeze(weights, 1), q.dtype())};
}

Values lower_scatter(const Call& c) {
  return lower_as(c, c.node().op_type, {c[0], c[1], c[2]}, c.attributes());
}

}  // namespace

OperatorGroup plugin_operators() {
  std::vector<Operator> rows = {
      {"DisentangledAttention_TRT", lower_disentangled_attention},
      {"GatherTopk", lower_gather_top_k},
      {"GridPriorsTRT", lower_grid_priors},
      {"GroupNormalizationPlugin", lower_group_norm},
      {"InstanceNormalization_TRT", lower_instance_norm},
      {"MMCVDeformConv2d", [](const Call& c) { return deform_conv(c, c[2], Value(), Value()); }},
      {"MMCVModulatedDeformConv2d", lower_modulated_deform_conv},
      {"MMCVMultiScaleDeformableAttention", lower_deformable_attention},
      {"ModulatedDeformConv2d", lower_modulated_deform_conv},
      {"MultiscaleDeformableAttnPlugin_TRT", lower_deformable_attention},
      {"PillarScatterPlugin", lower_pillar_scatter},
      {"ScaledDotProductAttentionTRT", lower_dot_product_attention},
      {"ScatterElements", lower_scatter},
      {"ScatterND", lower_scatter},
      {"TRTBicubicInterpolate", lower_bicubic},
      {"TRTInstanceNormalization", [](const Call& c) { return instance_norm(c, c[1], c[2]); }},
      {"grid_sampler", lower_grid_sampler},
  };
  return {
      "Plugin layers", kAnyDomain, std::move(rows),
      "The plugins of TensorRT and MMDeploy. They need no library, but a plugin of the same name "
      "that is registered takes their place."};
}

}  // namespace tk
