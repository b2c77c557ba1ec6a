#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"

namespace tk {

using Ints = std::vector<int64_t>;

struct Derivation;

/// The product of `sizes`. Fails if one is negative or the product overflows.
int64_t element_count(std::span<const int64_t> sizes);

/// A dense row-major array in host memory. Copies share the data.
///
/// Weights mapped from a model file need not be aligned to their element type: read them through
/// `real` and `integer`, or take `aligned()` before `data<T>()`.
class Tensor {
 public:
  Tensor() = default;
  /// Uninitialized.
  Tensor(DType dtype, Ints shape);
  /// Fails unless `bytes` has exactly the size that the type and shape need.
  Tensor(DType dtype, Ints shape, Bytes bytes);

  /// Converted as `set_real` and `set_integer` convert.
  static Tensor of_reals(DType dtype, Ints shape, const std::vector<double>& values);
  static Tensor of_integers(DType dtype, Ints shape, const Ints& values);

  DType dtype() const { return dtype_; }
  const Ints& shape() const { return shape_; }
  int64_t size() const { return size_; }
  const Bytes& bytes() const { return bytes_; }

  /// How it follows from refittable weights, or null; see `ir/derivation.h`.
  const std::shared_ptr<const Derivation>& derivation() const { return derivation_; }
  Tensor with_derivation(std::shared_ptr<const Derivation> derivation) const;

  /// This tensor, or a copy if its data is not aligned to its element type.
  Tensor aligned() const;
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(bytes_.mutable_data());
  }

  /// One element of any type, by its flat index. For attributes and tests, not for hot loops.
  double real(int64_t index) const;
  int64_t integer(int64_t index) const;
  void set_real(int64_t index, double value);
  void set_integer(int64_t index, int64_t value);

 private:
  DType dtype_ = DType::f32;
  Ints shape_ = {0};
  int64_t size_ = 0;
  Bytes bytes_;
  std::shared_ptr<const Derivation> derivation_;
};

}  // namespace tk
