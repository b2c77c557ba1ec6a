#include "network/layers/lowering.h"
#include "network/onnx/convolutions.h"

namespace tk {
namespace {

enum class Padding : uint8_t { round_down, round_up, same_upper, same_lower };

/// The input of a layer that slides over the last axes, with one axis of images before its
/// channels.
struct Sliding {
  explicit Sliding(const Call& c)
      : kernel(c.ints("kernel")),
        rank(kernel.size()),
        padding(static_cast<Padding>(option(c, "padding", 4))),
        window{c.ints("strides", rank, 1), c.ints("dilations", rank, 1),
               to_shape(c.ints("before", rank, 0)), to_shape(c.ints("after", rank, 0))} {
    expect(rank > 0, "its kernel has no axes");
    const int64_t batch_axes = c.of_rank_from(0, static_cast<int>(rank) + 2).rank() - rank - 1;
    batch = sizes_between(c[0], 0, batch_axes);
    x = merge_axes(c[0], 0, batch_axes);
  }

  Dim reach(size_t axis) const { return Dim(kernel[axis] - 1) * window.dilations[axis] + 1; }

  void pad_evenly(size_t axis, const Dim& total) {
    window.before[axis] = padding == Padding::same_upper ? total / 2 : total - total / 2;
    window.after[axis] = total - window.before[axis];
  }

  /// Works out the padding of a convolution or a pool, and gives what only rounding up needs.
  Dims resolve_padding() {
    Dims extra(rank, 0);
    for (size_t i = 0; i < rank; ++i) {
      const Dim& size = x.dim(static_cast<int64_t>(i) + 2);
      const int64_t stride = window.strides[i];
      if (padding >= Padding::same_upper) {
        pad_evenly(i, max((size - 1) / stride * stride + reach(i) - size, 0));
      } else if (padding == Padding::round_up) {
        extra[i] = (reach(i) - size - window.before[i] - window.after[i]) % stride;
        window.after[i] = window.after[i] + extra[i];
      }
    }
    return extra;
  }

  Value result(Value y) const { return split_axis(y, 0, batch); }

  Ints kernel;
  size_t rank;
  Padding padding;
  Window window;
  Shape batch;
  Value x;
};

template <bool is_transposed>
Value lower_convolution(const Call& c) {
  Sliding s(c);
  const int64_t groups = c.count("groups");
  const int64_t maps = c.count("maps");
  const Dim& channels = s.x.dim(1);
  expect(channels.is_constant(), "the number of channels cannot be dynamic");
  expect(channels.value() % groups == 0 && maps % groups == 0,
         "{} input and {} output channels do not split into {} groups", channels, maps, groups);
  const Shape front =
      is_transposed ? Shape{channels, maps / groups} : Shape{maps, channels / groups};
  const Value weights =
      shaped_weights(c, 1, "kernel", s.x.dtype(), joined(front, to_shape(s.kernel)));
  const Value bias = c.has(2) ? shaped_weights(c, 2, "bias", s.x.dtype(), {maps}) : Value();
  if (!is_transposed) {
    s.resolve_padding();
    return s.result(add_channel_bias(conv(s.x, weights, s.window, groups), bias));
  }
  for (size_t i = 0; i < s.rank && s.padding >= Padding::same_upper; ++i) {
    s.pad_evenly(i, max(s.reach(i) - s.window.strides[i], 0));
  }
  return s.result(add_channel_bias(conv_transpose(s.x, weights, s.window, groups), bias));
}

Value lower_pooling(const Call& c) {
  Sliding s(c);
  const Dims extra = s.resolve_padding();
  const auto greatest = [&] { return pool(Reduction::max, s.x, s.kernel, s.window); };
  const auto average = [&] {
    if (c.flag("excludes_padding")) return pool(Reduction::mean, s.x, s.kernel, s.window);
    Dims after = {0, 0};
    for (size_t i = 0; i < s.rank; ++i) after.push_back(s.window.after[i] - extra[i]);
    const Value padded = pad(s.x, scalar_like(s.x, 0), joined({0, 0}, s.window.before), after);
    return pool(Reduction::mean, padded, s.kernel,
                {s.window.strides, s.window.dilations, Dims(s.rank, 0), extra});
  };
  const size_t kind = option(c, "operation", 3);
  if (kind < 2) return s.result(kind == 0 ? greatest() : average());
  const double blend = c.real("blend", 0);
  const Value first = greatest() * (1 - blend);
  return s.result(first + average() * blend);
}

Value lower_padding(const Call& c) {
  const Value x = c.of_rank_from(0, 2);
  Ints pads;
  for (const char* side : {"before", "after"}) {
    pads.resize(pads.size() + x.rank() - 2, 0);
    for (const int64_t amount : c.ints(side, 2, 0)) pads.push_back(amount);
  }
  return onnx(c, "Pad", {x}, {{"pads", pads}});
}

Shape resized_shape(const Call& c) {
  const std::vector<double> scales = c.reals("scales");
  if (c.has(1) || scales.empty()) {
    expect(c.has(1) || c.has_attribute("shape"), "it needs output dimensions or scales");
    return c.dims("shape", 1);
  }
  const Value x = c[0];
  expect(std::ssize(scales) == x.rank(), "there are {} scales for rank {}", scales.size(),
         x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Value size = cast(index_scalar(c.graph(), x.dim(axis)), DType::f32);
    shape.push_back(c.read(cast(size * scales[axis], DType::i64))[0]);
  }
  return shape;
}

constexpr const char* kInterpolations[] = {"nearest", "linear", "cubic"};

Value lower_resize(const Call& c) {
  const char* const transforms[] = {"align_corners", "asymmetric",
                                    c.flag("selector") ? "pytorch_half_pixel" : "half_pixel"};
  static constexpr const char* kRoundings[] = {"round_prefer_ceil", "round_prefer_floor", "floor",
                                               "ceil"};
  const Shape shape = resized_shape(c);
  return onnx(c, "Resize", {c[0], {}, {}, dims_tensor(c.graph(), shape, {std::ssize(shape)})},
              {{"mode", choose(c, "mode", kInterpolations)},
               {"coordinate_transformation_mode", choose(c, "transform", transforms)},
               {"nearest_mode", choose(c, "rounding", kRoundings)},
               {"cubic_coeff_a", c.real("cubic")},
               {"exclude_outside", c.integer("excludes_outside", 0)}});
}

Value lower_grid_sample(const Call& c) {
  static constexpr const char* kBorders[] = {"", "", "border", "zeros", "reflection"};
  return onnx(c, "GridSample", {c[0], c[1]},
              {{"mode", choose(c, "mode", kInterpolations)},
               {"padding_mode", choose(c, "outside", kBorders)},
               {"align_corners", c.integer("aligns_corners", 0)}});
}

}  // namespace

std::vector<Operator> spatial_layers() {
  return {
      {"Convolution", lower_convolution<false>},
      {"Deconvolution", lower_convolution<true>},
      {"GridSample", lower_grid_sample},
      {"Padding", lower_padding},
      {"Pooling", lower_pooling},
      {"Resize", lower_resize},
  };
}

}  // namespace tk
