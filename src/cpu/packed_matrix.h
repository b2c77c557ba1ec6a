#pragma once

// Weights that are quantized in blocks, as the CPU's kernel reads them: where the engine has them.

#include <optional>

#include "ir/graph.h"

namespace tk::cpu {

/// The right operand of a matmul. Each column's codes follow each other, from the start of a byte.
struct PackedMatrix {
  /// So many weights in a row have one scale and one zero point, whatever the block.
  static constexpr int64_t kUnit = 16;

  /// The element for a weight is at `column * stride + offsets[depth / kUnit]`.
  struct Table {
    Value constant;
    int64_t stride = 0;
    /// The last is repeated, so that a kernel may look a whole vector of codes past the depth.
    std::vector<int32_t> offsets;
    int64_t span = 1;  ///< All offsets are less.
  };

  int64_t depth = 0;
  int64_t columns = 0;
  int64_t block = 0;
  Value codes;
  int64_t first_byte = 0;
  int64_t column_bytes = 0;
  Table scales;
  std::optional<Table> zeros;

  /// The codes, the scales, and the zero points if there are any.
  Values constants() const;
};

/// Nothing unless the weights have that form.
std::optional<PackedMatrix> as_packed_matrix(Value weights);

}  // namespace tk::cpu
