#include "cuda/run/bound_map.h"

#include <algorithm>
#include <utility>

namespace tk::cuda {

BoundMap::BoundMap(const TensorMap& map, int64_t element_size, DimProgram& program)
    : rank_(static_cast<cuuint32_t>(map.sizes.size())),
      element_size_(static_cast<cuuint32_t>(element_size)),
      im2col_(map.im2col) {
  const auto add = [&](const Dim& dim) { return program.add(dim); };
  std::ranges::copy(map.box, box_.begin());
  std::ranges::transform(map.sizes, slots_.begin(), add);
  std::ranges::transform(map.strides, slots_.begin() + rank_, add);
}

bool BoundMap::update(const Ints& values, void* address, CUtensorMap& to) {
  // If encoding fails, the next call tries again.
  bool differs = std::exchange(address_, nullptr) != address;
  for (size_t i = 0; i + 1 < size_t{2} * rank_; ++i) {
    const cuuint64_t extent = values[slots_[i]] * (i < rank_ ? 1 : element_size_);
    differs |= std::exchange(extents_[i], extent) != extent;
  }
  if (differs) encode(address, to);
  address_ = address;
  return differs;
}

void BoundMap::encode(void* address, CUtensorMap& to) const {
  const cuuint64_t* const sizes = extents_.data();
  const cuuint64_t* const strides = sizes + rank_;
  std::array<cuuint32_t, kMostAxes> steps = {1, 1, 1, 1, 1};
  // TMA rounds float32 to TF32 as it copies, where `wgmma` alone would truncate.
  const auto type = element_size_ == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                    : element_size_ == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                         : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  const cuuint32_t row_size = box_[0] * element_size_;
  const CUtensorMapSwizzle swizzle = row_size == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : row_size == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                      : CU_TENSOR_MAP_SWIZZLE_32B;
  if (im2col_) {
    std::copy_n(im2col_->steps.begin(), rank_ - 2, steps.begin() + 1);
    KILN_CUDA(cuTensorMapEncodeIm2col, &to, type, rank_, address, sizes, strides,
              im2col_->lower.data(), im2col_->upper.data(), box_[0], box_[1], steps.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    KILN_CUDA(cuTensorMapEncodeTiled, &to, type, rank_, address, sizes, strides, box_.data(),
              steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
              CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
}

}  // namespace tk::cuda
