#pragma once

#include "base/tensor.h"

namespace tk {

/// The weights along a row that share a scale and a zero point.
constexpr int64_t kInt4Block = 32;

/// A matrix [N, K] as (codes - zeros) * scales.
struct FittedBlocks {
  Tensor codes;   ///< uint4 [N, K]
  Tensor zeros;   ///< uint4 [N, K / kInt4Block, 1]
  Tensor scales;  ///< Of the same shape.
  double squared_error = 0;
  double squared_norm = 0;
};

/// Searches each block for the scale and the zero point with the least squared error. K must be a
/// multiple of the block. The result is the same on every machine.
FittedBlocks fit_blocks(const Tensor& matrix, DType scale_type);

}  // namespace tk
