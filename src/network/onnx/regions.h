#pragma once

// RoiAlign, for ONNX's operator and for the plugins that spread regions over a pyramid of maps.

#include <array>
#include <cmath>

#include "network/call.h"

namespace tk {

struct Regions {
  Value corners;  ///< Real [R, 4], as x1 y1 x2 y2 in pixels of the region's map.
  Value images;   ///< Integers [R].
  Value levels;   ///< Integers [R] that choose a map. None if there is one.
};

enum class BinSummary : uint8_t {
  mean,
  greatest,
  greatest_term,  ///< ONNX's: of the four weighted pixels of each point.
};

struct Binning {
  std::array<int64_t, 2> bins;  ///< Down and across.
  int64_t points = 0;           ///< Along each side of a bin. 0 takes one for each pixel.
  double least_extent = -INFINITY;
  BinSummary summary = BinSummary::mean;
  double offset = 0.5;  ///< Of a point within its share of the bin.
  /// Otherwise a point more than a pixel outside reads 0, and a region of no extent has no points.
  bool always_reads = false;
};

/// [R, C, bins...] from maps [N, C, H, W].
Value align_regions(const Call& c, const Values& maps, const Regions& regions,
                    const Binning& binning);

/// The numbers of images in a batch, in int64. The run checks that they exist.
Value check_images(Value numbers, Value images);

/// The greatest element, but at least 1.
Dim greatest_count(const Call& c, Value counts);

}  // namespace tk
