#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace tk::cpu {

/// The columns that `host::gemm` takes at once at most. It runs best on a dense panel this wide.
constexpr int64_t kPanelWidth = 64;

/// The columns of one task of `matmul_kernel`. A few rows wait for memory, which serves long runs
/// best. The factor is odd, or a panel's rows would fall in few sets of the cache.
constexpr int64_t panel_columns(int64_t rows) { return (rows <= 32 ? 5 : 1) * kPanelWidth; }

/// Part of a matrix with any strides.
template <class T>
struct Block {
  const T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;

  /// The columns, rounded up to whole vectors.
  int64_t padded_columns() const { return (columns + 15) / 16 * 16; }
};

/// Copies a block to dense rows of `padded_columns()`, which end in zeros.
template <class T>
void pack(const Block<T>& block, T* to) {
  const int64_t width = block.padded_columns();
  for (int64_t row = 0; row < block.rows; ++row) {
    T* target = to + row * width;
    if (block.column_stride == 1) {
      std::memcpy(target, block.data + row * block.row_stride, block.columns * sizeof(T));
    }
    std::fill(target + block.columns, target + width, T{0});
  }
  if (block.column_stride == 1) return;
  for (int64_t column = 0; column < block.columns; ++column) {
    const T* source = block.data + column * block.column_stride;
#pragma GCC unroll 4
    for (int64_t row = 0; row < block.rows; ++row) {
      to[row * width + column] = source[row * block.row_stride];
    }
  }
}

}  // namespace tk::cpu
