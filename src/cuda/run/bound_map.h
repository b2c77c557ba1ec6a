#pragma once

#include "cuda/codegen/tactic.h"
#include "cuda/driver/driver.h"
#include "ir/dim_program.h"

namespace tk::cuda {

/// A tensor map that follows the sizes and the address of its tensor. It lies in one piece, since a
/// new shape visits hundreds of them, which have most likely left the host's cache.
class BoundMap {
 public:
  /// Adds its sizes and strides to `program`.
  BoundMap(const TensorMap& map, int64_t element_size, DimProgram& program);

  /// Encodes it anew if the program's `values` or the address call for that, and tells whether so.
  bool update(const Ints& values, void* address, CUtensorMap& to);

 private:
  static constexpr size_t kMostAxes = 5;

  void encode(void* address, CUtensorMap& to) const;

  cuuint32_t rank_;
  cuuint32_t element_size_;
  std::array<cuuint32_t, kMostAxes> box_{};
  std::optional<TensorMap::Im2col> im2col_;
  std::array<DimProgram::Slot, 2 * kMostAxes - 1> slots_{};  ///< Its sizes and then its strides.
  std::array<cuuint64_t, 2 * kMostAxes - 1> extents_{};      ///< Those, with strides in bytes.
  void* address_ = nullptr;
};

}  // namespace tk::cuda
