// Operators that read an image at coordinates which are data.

#include <cmath>

#include "network/onnx/convolutions.h"
#include "network/onnx/interpolation.h"
#include "network/onnx/matrices.h"
#include "network/onnx/regions.h"
#include "network/operators.h"

namespace tk {
namespace {

/// What lies outside the image. A mirror stands on the outermost samples, or on their outer edges.
enum class Border : uint8_t { zeros, edge, mirror_on_sample, mirror_on_edge };

struct Sampler {
  Border border = Border::zeros;
  std::optional<Filter> filter = Filter();  ///< None takes the nearest sample.
};

struct Tap {
  Values coordinates;
  Value weight;
};

Value fold_into(Value index, const Dim& size, Border border) {
  if (border == Border::zeros) return index;
  if (border == Border::edge) return clamp_index(index, size);
  if (border == Border::mirror_on_sample) return reflect_index(index, size);
  const Value phase = modulo(index, scalar_like(index, 2 * size));
  return minimum(phase, scalar_like(index, 2 * size - 1) - phase);
}

/// Each of `taps` with each tap along one more axis.
std::vector<Tap> extend(const std::vector<Tap>& taps, Value coordinate, const Dim& size,
                        const Sampler& sampler) {
  const int radius = sampler.filter ? sampler.filter->radius() : 1;
  const Value base = unary(sampler.filter ? Op::floor : Op::round, coordinate);
  std::vector<Tap> extended;
  for (int step = 1 - radius; step <= (sampler.filter ? radius : 0); ++step) {
    const Value place = step == 0 ? base : base + step;
    const Value index = fold_into(cast(place, DType::i64), size, sampler.border);
    const Value weight = sampler.filter ? sampler.filter->weight(place - coordinate) : Value();
    for (const Tap& tap : taps) {
      extended.push_back(
          {joined(tap.coordinates, {index}), tap.weight ? tap.weight * weight : weight});
    }
  }
  return extended;
}

/// Reads `x` [N, C, image...] at `images` and `coordinates`, which broadcast, as [..., C].
Value sample(Value x, Value images, const Values& coordinates, const Sampler& sampler) {
  constexpr size_t kMaxTaps = 1024;
  const Value pixels = move_axis(x, 1, -1);
  const Value rows = merge_axes(pixels, 0, -1);
  std::vector<Tap> taps = {{{images}}};
  for (int axis = 0; axis < std::ssize(coordinates); ++axis) {
    taps = extend(taps, coordinates[axis], x.dim(axis + 2), sampler);
    if (taps.size() > kMaxTaps) {
      fail(Fault::unsupported, "a point is interpolated from more than {} samples", kMaxTaps);
    }
  }
  Value result;
  for (const Tap& tap : taps) {
    Value term = gather(rows, flat_index(tap.coordinates, sizes_between(pixels, 0, -1)), 0);
    if (tap.weight) term = cast(term, tap.weight.dtype()) * unsqueeze(tap.weight, -1);
    result = result ? result + term : term;
  }
  return result;
}

Value lower_grid_sample(const Call& c) {
  const Value x = c.of_rank_from(0, 3);
  const Value grid = widened(c.of_rank(1, x.rank()));
  const int axes = x.rank() - 2;
  c.graph().require(equal(grid.dim(-1), axes), "the grid has {} coordinates for {} axes",
                    {grid.dim(-1), axes});
  const bool aligns = c.flag("align_corners");
  const std::string mode = c.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string padding = c.choice("padding_mode", {"zeros", "border", "reflection"});
  Sampler sampler{.filter = Filter{mode.ends_with("cubic")}};
  if (mode == "nearest") sampler.filter.reset();
  if (padding == "border") sampler.border = Border::edge;
  if (padding == "reflection") {
    sampler.border = aligns ? Border::mirror_on_sample : Border::mirror_on_edge;
  }
  Values coordinates;
  for (int axis = 0; axis < axes; ++axis) {
    // Far points are brought to where they read the same, and floats can tell their taps apart.
    const Value given = pick(grid, -1, axes - 1 - axis);
    const Value near = padding == "reflection" ? binary(Op::rem, given, scalar_like(given, 4))
                                               : clamp(given, -8, 8);
    const Value shifted = near + 1;
    const Dim& size = x.dim(axis + 2);
    coordinates.push_back(aligns ? shifted / 2 * (size - 1) : (shifted * size - 1) / 2);
  }
  const Value y = sample(x, positions(coordinates[0], 0), coordinates, sampler);
  return move_axis(round_to(y, x.dtype()), -1, 1);
}

Value lower_affine_grid(const Call& c) {
  const Value theta = widened(c.of_rank(0, 3));
  const Dims size = c.dims(1);
  expect(size.size() == 4 || size.size() == 5, "'size' must have 4 or 5 values");
  const Shape image(size.begin() + 2, size.end());
  const auto axes = static_cast<int>(image.size());
  const auto column = [&](int i) {
    return split_axis(pick(theta, 2, i), 1, joined(Shape(axes, 1), {theta.dim(1)}));
  };
  Value grid;
  for (int axis = axes; axis-- > 0;) {
    const Value i = cast(arange(c.graph(), image[axis], axis + 1, axes + 2), theta.dtype());
    const Value unit = c.flag("align_corners") ? i * 2 / max(image[axis] - 1, 1) - 1
                                               : (i * 2 + 1) / image[axis] - 1;
    const Value term = unit * column(axes - 1 - axis);
    grid = grid ? grid + term : term;
  }
  return cast(grid + column(axes), c[0].dtype());
}

Value lower_roi_align(const Call& c) {
  const bool is_centered =
      c.opset() >= 16 && c.choice("coordinate_transformation_mode",
                                  {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value boxes = widened(c.of_rank(1, 2)) * c.real("spatial_scale", 1);
  const bool is_max = c.choice("mode", {"avg", "max"}) == "max";
  return align_regions(c, {c.of_rank(0, 4)},
                       {.corners = is_centered ? boxes - 0.5 : boxes, .images = c.of_rank(2, 1)},
                       {.bins = {c.count("output_height", 1), c.count("output_width", 1)},
                        .points = c.integer("sampling_ratio", 0),
                        .least_extent = is_centered ? -INFINITY : 1,
                        .summary = is_max ? BinSummary::greatest_term : BinSummary::mean});
}

Value lower_max_roi_pool(const Call& c) {
  const Value pixels = move_axis(c.of_rank(0, 4), 1, -1);
  const Ints bins = c.ints("pooled_shape", 2, 1);
  const auto column = [&](int i) { return placed(widened(pick(c.of_rank(1, 2), 1, i)), 0, 5); };
  const auto edge = [&](int i) {
    return unary(Op::floor, column(i) * c.real("spatial_scale", 1) + 0.5);
  };
  Values coordinates = {check_images(column(0), pixels)};
  Value is_used;
  for (int axis = 0; axis < 2; ++axis) {
    const Value start = edge(2 - axis);
    const Value bin = clamp(edge(4 - axis) - start + 1, 1, INFINITY) / Dim(bins[axis]);
    const Value i = cast(arange(c.graph(), bins[axis], 1 + axis, 5), bin.dtype());
    const auto inside = [&](Value x) {
      return clamp_index(cast(x + start, DType::i64), pixels.dim(1 + axis) + 1);
    };
    const Value first = inside(unary(Op::floor, i * bin));
    const Value end = inside(unary(Op::ceil, (i + 1) * bin));
    const Dim most = greatest_count(c, end - first);
    coordinates.push_back(first + arange(c.graph(), most, 3 + axis, 5));
    is_used = is_used ? is_used & (coordinates.back() < end) : coordinates.back() < end;
  }
  const Value places = flat_index(coordinates, sizes_between(pixels, 0, 3));
  is_used = unsqueeze(is_used, -1);
  const Value points = select(is_used, gather(merge_axes(pixels, 0, 3), places, 0), -INFINITY);
  const Value y =
      select(reduce(Reduction::max, is_used, {3, 4}), reduce(Reduction::max, points, {3, 4}), 0);
  return move_axis(merge_axes(y, 3, 6), 3, 1);
}

Value lower_deform_conv(const Call& c) {
  const Value x = c.of_rank_from(0, 3);
  const Value weights = c.of_rank(1, x.rank());
  const Shape image = sizes_between(x, 2, x.rank());
  const Shape kernel = sizes_between(weights, 2, x.rank());
  const Window window = window_of(c, image, kernel);
  const Shape places = window_counts(window, image, kernel);
  const int64_t groups = c.count("group", 1);
  const int64_t offset_groups = c.count("offset_group", 1);

  // Each offset group becomes an image of its own, sampled at [images, kernel, places].
  const Shape points = {x.dim(0) * offset_groups, product(kernel), product(places)};
  const Value offsets = reshape(clamp(widened(c[2]), -0x1p30, 0x1p30),
                                {points[0], points[1], std::ssize(image), points[2]});
  Values coordinates = window_coordinates(c.graph(), window, places, kernel);
  for (int axis = 0; axis < std::ssize(image); ++axis) {
    const Value regular =
        reshape(expand(coordinates[axis], joined(places, kernel)), {points[2], points[1]});
    coordinates[axis] = pick(offsets, 2, axis) + cast(transposed(regular), offsets.dtype());
  }
  const Value images = reshape(x, joined({points[0], x.dim(1) / offset_groups}, image));
  Value columns = cast(sample(images, positions(coordinates[0], 0), coordinates, {}), x.dtype());
  if (c.has(4)) columns = columns * reshape(c[4], joined(points, {1}));

  const Dim depth = volume_between(weights, 1, x.rank());
  columns = reshape(move_axis(columns, 3, 1), {x.dim(0), groups, depth, points[2]});
  const Value y = matmul(reshape(weights, {groups, weights.dim(0) / groups, depth}), columns);
  return add_channel_bias(reshape(y, joined({x.dim(0), weights.dim(0)}, places)), c.optional(3));
}

}  // namespace

OperatorGroup sampling_operators() {
  std::vector<Operator> rows = {
      {"AffineGrid", lower_affine_grid}, {"DeformConv", lower_deform_conv},
      {"GridSample", lower_grid_sample}, {"MaxRoiPool", lower_max_roi_pool},
      {"RoiAlign", lower_roi_align},
  };
  return {"Sampling", "", std::move(rows)};
}

}  // namespace tk
