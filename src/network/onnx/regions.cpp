#include "network/onnx/regions.h"

#include "ir/index_check.h"

namespace tk {
namespace {

/// The samples that one piece of the work takes, which a device may have to hold several times.
constexpr int64_t kPieceSamples = 1 << 22;

/// One axis of the regions, as vectors.
struct RegionAxis {
  Value start;
  Value bin;
  Value points;  ///< In a bin.
  Value size;    ///< Of the map, in int64.
  Dim most_points;
};

/// One axis of the points, in [regions, bins down, bins across, down, across].
struct RegionPoints {
  std::array<Value, 2> pixels;
  std::array<Value, 2> weights;
  Value is_used;  ///< False for the padding of regions that have fewer points than others.
  Value is_near;  ///< Whether it lies in the map, or within a pixel of it.
};

RegionPoints points_of(const RegionAxis& side, int axis, const Binning& binning) {
  Graph& graph = side.start.graph();
  const DType dtype = side.start.dtype();
  const Value bin = cast(arange(graph, binning.bins[axis], 1 + axis, 5), dtype);
  const Value point = cast(arange(graph, side.most_points, 3 + axis, 5), dtype);
  const Value place =
      side.start + bin * side.bin + (point + binning.offset) * side.bin / side.points;
  const Value size = cast(side.size, dtype);
  const Value inside = minimum(clamp(place, 0, INFINITY), size - 1);
  const Value low = unary(Op::floor, inside);
  const Value pixel = cast(low, DType::i64);
  return {{pixel, minimum(pixel + 1, side.size - 1)},
          {1.0 - (inside - low), inside - low},
          point < side.points,
          (-1 <= place) & (place <= size)};
}

/// [regions, bins..., C] from `pixels` [all, C], where each region's map begins at `first`.
Value summarize_bins(Value pixels, Value first, const std::array<RegionAxis, 2>& sides,
                     const Binning& binning) {
  const RegionPoints down = points_of(sides[0], 0, binning);
  const RegionPoints across = points_of(sides[1], 1, binning);
  const Op combine = binning.summary == BinSummary::greatest_term ? Op::max : Op::add;
  Value values;
  for (const int y : {0, 1}) {
    for (const int x : {0, 1}) {
      const Value weight = unsqueeze(down.weights[y] * across.weights[x], -1);
      const Value row = first + down.pixels[y] * sides[1].size + across.pixels[x];
      const Value term = cast(gather(pixels, row, 0), weight.dtype()) * weight;
      values = values ? binary(combine, values, term) : term;
    }
  }
  const bool is_mean = binning.summary == BinSummary::mean;
  if (!binning.always_reads)
    values = select(unsqueeze(down.is_near & across.is_near, -1), values, 0);
  values = select(unsqueeze(down.is_used & across.is_used, -1), values, is_mean ? 0 : -INFINITY);
  const Value count = unsqueeze(sides[0].points * sides[1].points, -1);
  const Value y = is_mean ? reduce(Reduction::sum, values, {3, 4}) / clamp(count, 1, INFINITY)
                          : select(0 < count, reduce(Reduction::max, values, {3, 4}), 0);
  return cast(merge_axes(y, 3, 6), pixels.dtype());
}

}  // namespace

Value check_images(Value numbers, Value images) {
  return check_index(cast(numbers, DType::i64), images.dim(0), Negative::refused, "a batch index");
}

Dim greatest_count(const Call& c, Value counts) {
  const Value most = reduce(Reduction::max, flatten(cast(counts, DType::i64)), {0});
  return max(c.read(select(0 < most, most, 1))[0], 1);
}

Value align_regions(const Call& c, const Values& maps, const Regions& regions,
                    const Binning& binning) {
  Graph& graph = c.graph();
  const Dim count = regions.corners.dim(0);
  Values rows;
  Dims table;  // For each map: its first row, its height and its width.
  for (Dim first = 0; const Value map : maps) {
    rows.push_back(merge_axes(move_axis(map, 1, -1), 0, 3));
    table = joined(table, {first, map.dim(2), map.dim(3)});
    first = first + rows.back().dim(0);
  }
  const Value pixels = concat(rows, 0);
  const Value levels = regions.levels ? regions.levels : full(graph, DType::i64, {count}, 0);
  const Value layouts = gather(dims_tensor(graph, table, {std::ssize(maps), 3}), levels, 0);

  std::array<RegionAxis, 2> sides;
  for (const int axis : {0, 1}) {
    RegionAxis& side = sides[axis];
    side.start = pick(regions.corners, 1, 1 - axis);
    const Value extent = pick(regions.corners, 1, 3 - axis) - side.start;
    side.bin = clamp(extent, binning.least_extent, INFINITY) / Dim(binning.bins[axis]);
    side.points = binning.points > 0
                      ? expand(scalar_like(extent, Dim(binning.points)), {count})
                      : clamp(unary(Op::ceil, side.bin), binning.always_reads ? 1 : 0, INFINITY);
    side.size = pick(layouts, 1, 1 + axis);
    side.most_points = binning.points > 0 ? Dim(binning.points) : greatest_count(c, side.points);
  }
  const Value images = check_images(reshape(regions.images, {count}), maps[0]);
  const Value first = pick(layouts, 1, 0) + images * sides[0].size * sides[1].size;

  // Only a node that makes the host wait anyway is given a loop.
  const Dim samples = sides[0].most_points * sides[1].most_points * pixels.dim(1) *
                      binning.bins[0] * binning.bins[1];
  Dim pieces =
      binning.points > 0 ? 1 : max(min(ceil_div(count * samples, kPieceSamples), count), 1);
  Dim length = ceil_div(count, pieces);
  if (!pieces.is_constant()) {
    const Dims named = c.region().arithmetic().abbreviate(Dims{pieces, max(length, 0)});
    pieces = named[0];
    length = named[1];
  }
  const Values parts = repeat(c.region(), pieces, {}, [&](const Trip& trip) {
    const Value own = trip.index * length + arange(trip.region.graph(), length, 0, 5);
    const auto part = [&](Value all) { return gather(trip[all], own, 0); };
    std::array<RegionAxis, 2> own_sides = sides;
    for (RegionAxis& side : own_sides) {
      side = {part(side.start), part(side.bin), part(side.points), part(side.size),
              side.most_points};
    }
    return Values{summarize_bins(trip[pixels], part(first), own_sides, binning)};
  });
  return move_axis(slice_axis(merge_axes(parts[0], 0, 2), 0, 0, count), 3, 1);
}

}  // namespace tk
