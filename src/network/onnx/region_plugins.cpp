// The plugins of two-stage detectors that cut regions from feature maps.

#include <algorithm>
#include <numbers>

#include "network/onnx/fields.h"
#include "network/onnx/regions.h"
#include "network/operators.h"

namespace tk {
namespace {

Values maps_from(const Call& c, size_t first) {
  Values maps = {c.of_rank(first, 4)};
  while (c.has(first + maps.size())) maps.push_back(c.of_rank(first + maps.size(), 4));
  return maps;
}

Value lower_corner(Value boxes) { return slice_axis(boxes, 1, 0, 2); }
Value upper_corner(Value boxes) { return slice_axis(boxes, 1, 2, 2); }
Value extent_of(Value boxes) { return upper_corner(boxes) - lower_corner(boxes); }
Value area_of(Value extent) { return pick(extent, 1, 0) * pick(extent, 1, 1); }

/// y1 x1 y2 x2 as x1 y1 x2 y2.
Value with_x_first(Value boxes) {
  return merge_axes(reverse(split_axis(boxes, 1, {2, 2}), 2), 1, 3);
}

/// Each map takes regions of four times the area that the one before it does.
Value level_by_area(Value area, double first_limit, size_t maps) {
  Value level = full(area.graph(), DType::i64, area.shape(), 0);
  for (size_t i = 1; i < maps; ++i, first_limit *= 4) {
    level = level + cast(first_limit < area, DType::i64);
  }
  return level;
}

std::array<int64_t, 2> output_size(const Call& c, std::optional<double> fallback = {}) {
  return {counting_number(c, "output_height", fallback),
          counting_number(c, "output_width", fallback)};
}

int64_t sampling_ratio(const Call& c, double fallback = 0) {
  return static_cast<int64_t>(
      std::clamp<double>(number(c, "sampling_ratio", fallback), 0, 1 << 16));
}

Value lower_roi_align(const Call& c) {
  const auto [height, width] = output_size(c, 1);
  const std::string transform =
      numbered_choice(c, "coordinate_transformation_mode", 1, {"output_half_pixel", "half_pixel"});
  return lower_as(c, "RoiAlign", {c[0], c[1], c[2]},
                  {{"coordinate_transformation_mode", transform},
                   {"mode", numbered_choice(c, "mode", 1, {"max", "avg"})},
                   {"output_height", height},
                   {"output_width", width},
                   {"sampling_ratio", sampling_ratio(c)},
                   {"spatial_scale", number(c, "spatial_scale", 1)}})[0];
}

/// MMCV's regions are rows of an image's number and a box.
Value align_as_mmcv(const Call& c, const Values& maps, Regions regions, bool is_max) {
  const bool is_aligned = number(c, "aligned", 1) != 0;
  if (is_aligned) regions.corners = regions.corners - 0.5;
  return align_regions(c, maps, regions,
                       {.bins = output_size(c),
                        .points = sampling_ratio(c),
                        .least_extent = is_aligned ? 0.0 : 1.0,
                        .summary = is_max ? BinSummary::greatest : BinSummary::mean});
}

Value lower_mmcv_roi_align(const Call& c) {
  const Value rows = widened(c.of_rank(1, 2));
  const Value boxes = slice_axis(rows, 1, 1, 4) * number(c, "spatial_scale", 1);
  const bool is_max = c.choice("mode", {"avg", "max"}) == "max";
  return align_as_mmcv(c, {c.of_rank(0, 4)}, {boxes, pick(rows, 1, 0)}, is_max);
}

Value lower_mmcv_pyramid(const Call& c) {
  const Value rows = widened(c.of_rank(0, 2));
  const Values maps = maps_from(c, 1);
  const Value strides = listed_vector(c, "featmap_strides", rows.dtype());
  expect(strides.dim(0).value() >= std::ssize(maps), "there are fewer strides than maps");
  Value boxes = slice_axis(rows, 1, 1, 4);
  const Value side = unary(Op::sqrt, area_of(extent_of(boxes))) / number(c, "finest_scale", 56);
  const Value levels = level_by_area((side + 1e-6) * (side + 1e-6), 4, maps.size());
  if (const double factor = number(c, "roi_scale_factor", -1); factor > 0) {
    const Value center = (lower_corner(boxes) + upper_corner(boxes)) * 0.5;
    const Value half = (extent_of(boxes) + 1) * (factor / 2) - 0.5;
    boxes = concat({center - half, center + half}, 1);
  }
  boxes = boxes / unsqueeze(gather(strides, levels, 0), 1);
  const bool is_max = numbered_choice(c, "pool_mode", 1, {"max", "avg"}) == "max";
  return align_as_mmcv(c, maps, {boxes, pick(rows, 1, 0), levels}, is_max);
}

/// For boxes [N, R, 4], the image of each of the N * R.
Value images_of(Value boxes) { return flatten(iota(boxes.graph(), sizes_between(boxes, 0, 2), 0)); }

/// The last two numbers of 'image_size', as a width and a height.
std::array<double, 2> image_size(const Call& c) {
  const std::vector<double> listed = numbers(c, "image_size");
  if (listed.empty()) return {1024, 1024};
  expect(listed.size() >= 2, "attribute 'image_size' needs a height and a width");
  return {listed.back(), listed[listed.size() - 2]};
}

Value as_corners(Graph& graph, const std::array<double, 2>& size) {
  return constant(graph, Tensor::of_reals(DType::f32, {4}, {size[0], size[1], size[0], size[1]}));
}

Value lower_pyramid_roi_align(const Call& c) {
  const Values maps = maps_from(c, 1);
  const bool is_legacy = number(c, "legacy", 0) != 0;
  const auto setting = [&](std::string_view name, double fallback, double legacy) {
    return is_legacy ? legacy : number(c, name, fallback);
  };
  const std::array<double, 2> size = image_size(c);
  const Value image = as_corners(c.graph(), size);
  Value boxes = merge_axes(cast(c.of_rank(0, 3), DType::f32), 0, 2);
  if (setting("roi_coords_swap", 0, 1) != 0) boxes = with_x_first(boxes);
  if (setting("roi_coords_absolute", 1, 0) != 0) boxes = boxes / image;
  const Value a = clamp(lower_corner(boxes), 0, 1);
  const Value b = clamp(upper_corner(boxes), 0, 1);
  boxes = concat({minimum(a, b), maximum(a, b)}, 1);

  const double margin = setting("roi_coords_plusone", 0, 0) != 0 ? 1 : 0;
  const double scale = setting("fpn_scale", 224, 224 / std::numbers::sqrt2);
  const Value area = area_of(extent_of(boxes * image) + margin);
  const Value levels = level_by_area(area, scale * scale / 4, maps.size());
  Dims sizes;
  for (const Value map : maps)
    sizes = joined(sizes, {map.dim(3), map.dim(2), map.dim(3), map.dim(2)});
  const Value extents =
      cast(gather(dims_tensor(c.graph(), sizes, {std::ssize(maps), 4}), levels, 0), DType::f32);

  const int64_t bins = counting_number(c, "pooled_size", 7);
  const double transform = setting("roi_coords_transform", 2, -1);
  expect(transform == -1 || transform == 0 || transform == 1 || transform == 2,
         "attribute 'roi_coords_transform' is {}, but must be from -1 to 2", transform);
  boxes = transform == -1 ? boxes * (extents - 1) : boxes * extents - (transform == 2 ? 0.5 : 0);
  if (transform == -1 && bins > 1) {
    // The last bin starts at the upper corner.
    boxes =
        concat({lower_corner(boxes), upper_corner(boxes) + extent_of(boxes) / Dim(bins - 1)}, 1);
  }
  const Value y = align_regions(c, maps, {boxes, images_of(c[0]), levels},
                                {.bins = {bins, bins},
                                 .points = is_legacy ? 1 : sampling_ratio(c),
                                 .offset = transform >= 1 ? 0.5 : 0,
                                 .always_reads = true});
  return split_axis(y, 0, sizes_between(c[0], 0, 2));
}

Value lower_multilevel_crop(const Call& c) {
  const Values maps = maps_from(c, 1);
  const Value boxes = with_x_first(merge_axes(cast(c.of_rank(0, 3), DType::f32), 0, 2));
  const Value levels = level_by_area(area_of(extent_of(boxes)), 224 * 224 / 4.0, maps.size());
  const Value strides = cast(binary(Op::shift_left, scalar_like(levels, 4), levels), DType::f32);
  const int64_t bins = counting_number(c, "pooled_size");
  const Value y = align_regions(c, maps, {boxes / unsqueeze(strides, 1), images_of(c[0]), levels},
                                {.bins = {bins, bins}, .points = 1, .always_reads = true});
  const Value is_inside = (0 <= boxes) & (boxes <= as_corners(c.graph(), image_size(c)));
  const Value is_valid = reduce(Reduction::min, concat({is_inside, 0 < extent_of(boxes)}, 1), {1});
  return split_axis(select(placed(is_valid, 0, 4), y, 0), 0, sizes_between(c[0], 0, 2));
}

}  // namespace

OperatorGroup region_operators() {
  std::vector<Operator> rows = {
      {"MMCVMultiLevelRoiAlign", lower_mmcv_pyramid},
      {"MMCVRoiAlign", lower_mmcv_roi_align},
      {"MultilevelCropAndResize_TRT", lower_multilevel_crop,
       "A box that is empty or leaves the image gives zeros."},
      {"PyramidROIAlign_TRT", lower_pyramid_roi_align},
      {"ROIAlign_TRT", lower_roi_align},
  };
  return {"Regions of interest", kAnyDomain, std::move(rows)};
}

}  // namespace tk
