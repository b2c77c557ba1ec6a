// Copies between views. What `eval` does in tiles is fast enough, but for the cases here.

#include "eval/copy.h"

#include <algorithm>
#include <cstring>

#include "base/vectorized.h"
#include "cpu/kernels.h"
#include "eval/loops.h"

namespace tk::cpu {
namespace {

constexpr int64_t kLineBytes = 64;
constexpr int64_t kMostRepeats = 8;
/// Of the squares that are transposed in registers, and of the tiles of them that make a task.
constexpr int64_t kSide = 8;
constexpr int64_t kTileSide = 128;

template <class T, class Times>
[[gnu::always_inline]] inline void repeat_each(const T* from, T* to, int64_t count, Times times) {
  const int64_t length = times;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const T value = from[i];
#pragma GCC unroll 4
    for (int64_t k = 0; k < length; ++k) to[i * length + k] = value;
  }
}

KILN_VECTORIZED void repeat_words(const uint32_t* from, uint32_t* to, int64_t count,
                                  int64_t times) {
  if (times == 2) return repeat_each(from, to, count, std::integral_constant<int64_t, 2>{});
  if (times == 4) return repeat_each(from, to, count, std::integral_constant<int64_t, 4>{});
  repeat_each(from, to, count, times);
}

/// Rows of consecutive elements, each written `times` times, as in enlarging an image.
host::Kernel repeat_kernel(host::Loops outer, int64_t length, int64_t times) {
  const host::Loops::Axis lines = outer.pop();
  const auto run = [=](const host::Call& call, int64_t begin, int64_t end) {
    for (int64_t plane = begin / length, first = begin % length; begin < end; ++plane, first = 0) {
      const int64_t count = std::min(length - first, end - begin);
      const auto* from = elements<uint32_t>(call.inputs[0]) + outer.offset(0, plane) + first;
      auto* to = elements<uint32_t>(call.result) + outer.offset(1, plane) + first * times;
      for (int64_t line = 0; line < lines.size; ++line)
        repeat_words(from + line * lines.strides[0], to + line * lines.strides[1], count, times);
      begin += count;
    }
  };
  return {.tasks = outer.count() * length, .task_cost = lines.size * times, .run = run};
}

/// `to[row * to_stride + column]` is `from[column * from_stride + row]`.
struct Transposition {
  int64_t rows;
  int64_t columns;
  int64_t from_stride;
  int64_t to_stride;
};

using Words = uint32_t __attribute__((vector_size(kSide * sizeof(uint32_t))));

/// Each of the three rounds takes one instruction for a vector.
[[gnu::always_inline]] inline void transpose_square(const uint32_t* from, int64_t from_stride,
                                                    uint32_t* to, int64_t to_stride) {
  Words a[kSide];
  Words b[kSide];
#pragma GCC unroll 8
  for (int i = 0; i < kSide; ++i) {
    Words line;
    std::memcpy(&line, from + i * from_stride, sizeof line);
    a[i] = line;
  }
#pragma GCC unroll 4
  for (int i = 0; i < kSide; i += 2) {
    b[i] = __builtin_shufflevector(a[i], a[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    b[i + 1] = __builtin_shufflevector(a[i], a[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < kSide; i += 2) {
    const int first = i / 4 * 4 + i % 4 / 2;
    a[i] = __builtin_shufflevector(b[first], b[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    a[i + 1] = __builtin_shufflevector(b[first], b[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < kSide / 2; ++i) {
    const Words low = __builtin_shufflevector(a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    const Words high = __builtin_shufflevector(a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    std::memcpy(to + i * to_stride, &low, sizeof low);
    std::memcpy(to + (i + 4) * to_stride, &high, sizeof high);
  }
}

/// Both sides are at least `kSide`. The last square of a side overlaps the one before it.
KILN_VECTORIZED void transpose_words(Transposition tile, const uint32_t* from, uint32_t* to) {
  const auto square = [&](int64_t row, int64_t column) {
    row = std::min(row, tile.rows - kSide);
    column = std::min(column, tile.columns - kSide);
    transpose_square(from + column * tile.from_stride + row, tile.from_stride,
                     to + row * tile.to_stride + column, tile.to_stride);
  };
  // Lines that lie far apart often share a cache set, so each of those is finished at once.
  if (tile.from_stride > std::abs(tile.to_stride)) {
    for (int64_t column = 0; column < tile.columns; column += kSide) {
      for (int64_t row = 0; row < tile.rows; row += kSide) square(row, column);
    }
  } else {
    for (int64_t row = 0; row < tile.rows; row += kSide) {
      for (int64_t column = 0; column < tile.columns; column += kSide) square(row, column);
    }
  }
}

host::Kernel transpose_kernel(const host::Loops& outer, const Transposition& whole) {
  // The last tile of a side takes what is left over too.
  const int64_t down = std::max<int64_t>(whole.rows / kTileSide, 1);
  const int64_t across = std::max<int64_t>(whole.columns / kTileSide, 1);
  const auto task = [=](const host::Call& call, int64_t index) {
    const int64_t plane = index / across / down;
    const int64_t row = index / across % down * kTileSide;
    const int64_t column = index % across * kTileSide;
    const auto extent = [](int64_t left) { return left < 2 * kTileSide ? left : kTileSide; };
    transpose_words(
        {extent(whole.rows - row), extent(whole.columns - column), whole.from_stride,
         whole.to_stride},
        elements<uint32_t>(call.inputs[0]) + outer.offset(0, plane) + column * whole.from_stride +
            row,
        elements<uint32_t>(call.result) + outer.offset(1, plane) + row * whole.to_stride + column);
  };
  return {.tasks = outer.count() * down * across,
          .task_cost = whole.rows / down * (whole.columns / across),
          .run = host::each_task(task)};
}

}  // namespace

void store_tile(const std::byte* tile, int64_t height, int64_t width, std::byte* to, int64_t down,
                int64_t across) {
  const auto* const from = elements<uint32_t>(tile);
  if (down == 1 && std::min(height, width) >= kSide)
    return transpose_words({width, height, width, across}, from, elements<uint32_t>(to));
  for (int64_t x = 0; x < width; ++x) {
    for (int64_t y = 0; y < height; ++y)
      elements<uint32_t>(to)[y * down + x * across] = from[y * width + x];
  }
}

host::Kernel copy_kernel(const Operand& from, const Operand& to) {
  const int width = bit_width(to.dtype);
  Ints order = host::all_axes(to.shape.size());
  std::ranges::sort(order, [&](int64_t a, int64_t b) { return to.strides[a] > to.strides[b]; });
  host::Loops outer(to.shape, {from.strides, to.strides}, order);
  const host::Loops::Axis columns = outer.pop();

  // The C library moves one long stretch faster than many short ones. Packed elements are dense.
  if (width < 8 || (outer.axes.empty() && columns.strides == Ints{1, 1})) {
    const int64_t size = byte_size(to.dtype, element_count(to.shape));
    return {.tasks = host::blocks_of(kLineBytes, size),
            .task_cost = kLineBytes / 4,
            .run = [size](const host::Call& call, int64_t begin, int64_t end) {
              const int64_t first = begin * kLineBytes;
              std::memcpy(call.result + first, call.inputs[0] + first,
                          std::min(size, end * kLineBytes) - first);
            }};
  }
  const auto unit = std::ranges::find_if(outer.axes, [](const host::Loops::Axis& axis) {
    return axis.strides[0] == 1 && axis.size >= kSide;
  });
  if (width == 32 && unit != outer.axes.end() && columns.strides[0] > 1 &&
      columns.strides[1] == 1 && columns.size >= kSide) {
    std::rotate(unit, unit + 1, outer.axes.end());
    const host::Loops::Axis rows = outer.pop();
    return transpose_kernel(outer, {rows.size, columns.size, columns.strides[0], rows.strides[1]});
  }
  const host::Loops::Axis rows = outer.pop();
  if (width == 32 && columns.size <= kMostRepeats && columns.strides == Ints{0, 1} &&
      rows.strides == Ints{1, columns.size}) {
    return repeat_kernel(outer, rows.size, columns.size);
  }
  return host::copy_kernel(to.dtype, to.shape, 0, {0, from.strides}, {0, to.strides});
}

}  // namespace tk::cpu
