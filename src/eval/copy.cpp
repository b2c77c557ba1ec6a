#include "eval/copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/element.h"
#include "eval/loops.h"

namespace tk::host {
namespace {

enum Operand : uint8_t { kFrom, kTo };

constexpr int64_t kTileElements = 4096;
constexpr int64_t kTransposedSide = 64;

/// One operand's part of a tile, in elements.
struct Plane {
  int64_t first;
  int64_t row_stride;
  int64_t column_stride;

  int64_t at(int64_t row, int64_t column) const {
    return first + row * row_stride + column * column_stride;
  }
};

struct Tile {
  int64_t rows;
  int64_t columns;
  Plane from;
  Plane to;
};

template <int64_t Size>
void copy_tile(Tile tile, const std::byte* from, std::byte* to) {
  // The lines of a transposed tile often fall into one cache set, so read each only once.
  std::byte staged[kTileElements * Size];
  if (tile.from.row_stride == 1 && std::abs(tile.from.column_stride) > tile.rows) {
    for (int64_t column = 0; column < tile.columns; ++column) {
      std::memcpy(staged + column * tile.rows * Size, from + tile.from.at(0, column) * Size,
                  tile.rows * Size);
    }
    from = staged;
    tile.from = {0, 1, tile.rows};
  }
  const bool contiguous = tile.from.column_stride == 1 && tile.to.column_stride == 1;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const std::byte* source = from + tile.from.at(row, 0) * Size;
    std::byte* target = to + tile.to.at(row, 0) * Size;
    if (contiguous) {
      std::memcpy(target, source, tile.columns * Size);
      continue;
    }
#pragma GCC unroll 4
    for (int64_t column = 0; column < tile.columns; ++column) {
      std::memcpy(target + column * tile.to.column_stride * Size,
                  source + column * tile.from.column_stride * Size, Size);
    }
  }
}

void copy_tile(int width, const Tile& tile, const std::byte* from, std::byte* to) {
  switch (width) {
    case 64: return copy_tile<8>(tile, from, to);
    case 32: return copy_tile<4>(tile, from, to);
    case 16: return copy_tile<2>(tile, from, to);
    case 8: return copy_tile<1>(tile, from, to);
    default:
      for (int64_t row = 0; row < tile.rows; ++row) {
        for (int64_t column = 0; column < tile.columns; ++column) {
          const uint64_t bits = read_bits(from, width, tile.from.at(row, column));
          write_bits(to, width, tile.to.at(row, column), bits);
        }
      }
  }
}

}  // namespace

Kernel copy_kernel(DType type, const Ints& shape, size_t input, const Placement& from,
                   const Placement& to) {
  if (element_count(shape) == 0) return {.tasks = 0, .run = [](const Call&, int64_t, int64_t) {}};

  // Columns follow the result's memory. Rows follow the input's, where that is another axis.
  Ints order = all_axes(shape.size());
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return to.strides[a] > to.strides[b]; });
  Loops outer(shape, {from.strides, to.strides}, order);
  const Loops::Axis columns = outer.pop();
  const auto unit = std::find_if(outer.axes.begin(), outer.axes.end(),
                                 [](const Loops::Axis& axis) { return axis.strides[kFrom] == 1; });
  const bool transposes = unit != outer.axes.end() && std::abs(columns.strides[kFrom]) > 1;
  if (transposes) std::rotate(unit, unit + 1, outer.axes.end());
  const Loops::Axis rows = outer.pop();

  const int64_t least_height = transposes ? std::min(rows.size, kTransposedSide) : 1;
  const int64_t tile_width = std::min(columns.size, kTileElements / least_height);
  const int64_t tile_height = std::min(rows.size, kTileElements / tile_width);
  const int64_t across = blocks_of(tile_width, columns.size);
  const int64_t down = blocks_of(tile_height, rows.size);
  const int64_t tiles = outer.count() * down * across;
  const int width = bit_width(type);

  const auto task = [=, from_offset = from.offset, to_offset = to.offset](const Call& call,
                                                                          int64_t index) {
    const int64_t column = index % across * tile_width;
    const int64_t row = index / across % down * tile_height;
    const auto plane = [&](Operand operand, int64_t offset) {
      Plane whole{offset + outer.offset(operand, index / across / down), rows.strides[operand],
                  columns.strides[operand]};
      whole.first = whole.at(row, column);
      return whole;
    };
    const Tile tile{std::min(tile_height, rows.size - row),
                    std::min(tile_width, columns.size - column), plane(kFrom, from_offset),
                    plane(kTo, to_offset)};
    copy_tile(width, tile, call.inputs[input], call.result);
  };
  if (width >= 8) {
    return {.tasks = tiles, .task_cost = tile_width * tile_height, .run = each_task(task)};
  }
  // Tiles of packed elements share bytes, so they make one task.
  return {.run = [tiles, run = each_task(task)](const Call& call, int64_t, int64_t) {
    run(call, 0, tiles);
  }};
}

}  // namespace tk::host
