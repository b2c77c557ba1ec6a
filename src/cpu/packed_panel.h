#pragma once

// The vector loops of `packed_tactic`.
//
// A step takes 32 bytes of a column as eight lanes of 32 bits, and then one field of every lane at
// a time. That visits the depth out of order, so the rows are copied into the same order first.

#include "cpu/packed_matrix.h"
#include "eval/gemm.h"

namespace tk::cpu {

struct PackedPanel {
  static constexpr int kLanes = 8;
  static constexpr int64_t kStepBytes = 32;
  /// The weights of each column that are decoded at once.
  static constexpr int64_t kDepth = 128;

  /// Scales or zero points, as `PackedMatrix::Table` finds them, from the panel's first column on.
  struct Parameters {
    const float* values;
    int64_t stride;
    const int32_t* offsets;
  };

  const std::byte* codes;
  int64_t columns;
  int64_t column_bytes;
  int64_t used_bytes;  ///< Of each column.
  /// Flipping the sign bits makes signed codes unsigned, and their zero points are raised to match.
  uint32_t sign_bits;
  Parameters scales;
  Parameters zeros;
  bool has_one_zero;
};

/// Where the steps have the weight at `depth`, if a lane has 4 or 8 fields.
constexpr int64_t place_of(int64_t depth, int64_t fields) {
  const int64_t within = depth & (fields * PackedPanel::kLanes - 1);
  return depth - within + (within & (fields - 1)) * PackedPanel::kLanes +
         (fields == 8 ? within / 8 : within / 4);
}

/// Writes `kDepth` weights of each column, or what is left of them, from `first` on.
void decode(const PackedMatrix& matrix, PackedPanel panel, int64_t first, float* to);

/// A way to multiply rows without storing any weight.
struct RowProduct {
  int64_t floats_in_step;  ///< That `arrange` writes for a row, aligned to 32 bytes.
  void (*arrange)(const PackedMatrix& matrix, const float* x, float* arranged);
  void (*multiply)(const PackedMatrix& matrix, PackedPanel panel, int64_t count,
                   host::Matrix<const float> arranged, host::Matrix<float> result);
};

/// It rounds nothing that float32 would not round.
RowProduct float_product(const PackedMatrix& matrix);
/// It rounds the rows to 8 bits, with a scale for every 8 elements. Nothing unless the codes are
/// uint4 and the processor multiplies bytes.
std::optional<RowProduct> byte_product(const PackedMatrix& matrix);

}  // namespace tk::cpu
