// ONNX Runtime's layers for images, most of which have their channels last.

#include "network/onnx/activations.h"
#include "network/onnx/convolutions.h"
#include "network/onnx/microsoft_fused.h"
#include "network/onnx/regions.h"
#include "network/operators.h"

namespace tk {
namespace {

Value channels_first(Value x) { return move_axis(x, -1, 1); }
Value channels_last(Value x) { return move_axis(x, 1, -1); }

Value biased_conv(const Call& c, Value x, Value weights) {
  return add_channel_bias(convolve(c, x, weights), c.optional(2));
}

Value fused_ending(const Call& c, Value y) { return fused_activation(c, c.has(3) ? y + c[3] : y); }

Value lower_nhwc_conv(const Call& c) {
  const Value x = channels_first(c[0]);
  return channels_last(biased_conv(c, x, channels_first(c[1])));
}

Value lower_nhwc_fused_conv(const Call& c) {
  return fused_ending(c, channels_last(biased_conv(c, channels_first(c[0]), c[1])));
}

Value lower_nhwc_max_pool(const Call& c) {
  return channels_last(lower_as(c, "MaxPool", {channels_first(c[0])}, c.attributes())[0]);
}

/// The result, and the sum that was normalized.
Values lower_group_norm(const Call& c) {
  const int64_t channels = c.flag("channels_last", true) ? -1 : 1;
  Value x = move_axis(c.of_rank(0, 4), channels, 1);
  if (c.has(3)) x = x + (c[3].rank() == 2 ? placed(c[3], 0, 4) : move_axis(c[3], channels, 1));
  x = add_channel_bias(x, c.optional(4));
  const Value y =
      lower_as(c, "GroupNormalization", {x, c[1], c[2]},
               {{"num_groups", c.count("groups")}, {"epsilon", c.real("epsilon", 1e-5)}})[0];
  return {move_axis(c.flag("activation") ? swish(y) : y, 1, channels), move_axis(x, 1, channels)};
}

/// TensorFlow's, with boxes as y1 x1 y2 x2 from 0 to 1.
Value lower_crop_and_resize(const Call& c) {
  const Value pixels = channels_last(c.of_rank(0, 4));
  const Value boxes = widened(c.of_rank(1, 2));
  const Dims sizes = c.dims(3);
  expect(sizes.size() == 2, "'crop_size' must have 2 values");
  Values places;
  Value is_inside;
  for (const int axis : {0, 1}) {
    const auto edge = [&](int column) { return placed(pick(boxes, 1, column), 0, 3); };
    const Dim last = pixels.dim(1 + axis) - 1;
    const Value i = cast(arange(c.graph(), sizes[axis], 1 + axis, 3), boxes.dtype());
    const Value steps = scalar_like(i, sizes[axis] - 1);
    const Value stepped = edge(axis) * last + i * ((edge(2 + axis) - edge(axis)) * last / steps);
    const Value place = select(0 < steps, stepped, (edge(axis) + edge(2 + axis)) * 0.5 * last);
    const Value fits = (0 <= place) & (place <= scalar_like(place, last));
    is_inside = is_inside ? is_inside & fits : fits;
    places.push_back(place);
  }
  const Value images = placed(check_images(c.of_rank(2, 1), pixels), 0, 3);
  const auto read = [&](Value y, Value x) {
    const Values at = {images, cast(y, DType::i64), cast(x, DType::i64)};
    return widened(
        gather(merge_axes(pixels, 0, 3), flat_index(at, sizes_between(pixels, 0, 3)), 0));
  };
  const auto blend = [](Value place, const auto& value_at) {
    const Value low = unary(Op::floor, place);
    const Value first = value_at(low);
    return first + (value_at(unary(Op::ceil, place)) - first) * unsqueeze(place - low, -1);
  };
  const auto row_at = [&](Value y) {
    return blend(places[1], [&](Value x) { return read(y, x); });
  };
  const Value y = c.choice("mode", {"bilinear", "nearest"}) == "nearest"
                      ? read(places[0] + 0.5, places[1] + 0.5)
                      : blend(places[0], row_at);
  const Value filled = select(unsqueeze(is_inside, -1), y, c.real("extrapolation_value", 0));
  return cast(channels_first(filled), c[0].dtype());
}

}  // namespace

OperatorGroup microsoft_image_operators() {
  std::vector<Operator> rows = {
      {"CropAndResize", lower_crop_and_resize},
      {"FusedConv", [](const Call& c) { return fused_ending(c, biased_conv(c, c[0], c[1])); }},
      {"GroupNorm", lower_group_norm},
      {"NhwcConv", lower_nhwc_conv},
      {"NhwcFusedConv", lower_nhwc_fused_conv},
      {"NhwcMaxPool", lower_nhwc_max_pool},
      {"SkipGroupNorm", lower_group_norm},
  };
  return {"Layers for images", kMicrosoftDomain, std::move(rows)};
}

}  // namespace tk
