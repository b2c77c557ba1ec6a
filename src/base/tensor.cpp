#include "base/tensor.h"

#include <algorithm>

#include "base/element.h"
#include "base/error.h"

namespace tk {

int64_t element_count(std::span<const int64_t> sizes) {
  int64_t count = 1;
  bool overflows = false;
  bool empty = false;
  for (const int64_t size : sizes) {
    if (size < 0) fail(Fault::invalid_argument, "the shape {} has a negative size", sizes);
    overflows |= __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count);
    empty |= size == 0;
  }
  // An empty tensor is refused too, since its strides would overflow.
  if (overflows) fail(Fault::unsupported, "a tensor of shape {} is too large to address", sizes);
  return empty ? 0 : count;
}

Tensor::Tensor(DType dtype, Ints shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      bytes_(Bytes::allocate(byte_size(dtype, size_))) {
  // The spare bits after packed elements reach engine files, which must be the same every time.
  if (size_ != 0 && bit_width(dtype) < 8) bytes_.mutable_data()[bytes_.size() - 1] = std::byte{0};
}

Tensor::Tensor(DType dtype, Ints shape, Bytes bytes)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      bytes_(std::move(bytes)) {
  const auto needed = static_cast<size_t>(byte_size(dtype, size_));
  if (bytes_.size() != needed) {
    fail(Fault::invalid_argument, "a {}{} tensor takes {} bytes, but its data has {}", dtype,
         shape_, needed, bytes_.size());
  }
}

namespace {

Tensor tensor_for(DType dtype, Ints shape, size_t value_count) {
  if (element_count(shape) != static_cast<int64_t>(value_count)) {
    fail(Fault::invalid_argument, "a tensor of shape {} has {} elements, but {} values are given",
         shape, element_count(shape), value_count);
  }
  return {dtype, std::move(shape)};
}

}  // namespace

Tensor Tensor::of_reals(DType dtype, Ints shape, const std::vector<double>& values) {
  Tensor tensor = tensor_for(dtype, std::move(shape), values.size());
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_real(i, values[i]);
  return tensor;
}

Tensor Tensor::of_integers(DType dtype, Ints shape, const Ints& values) {
  Tensor tensor = tensor_for(dtype, std::move(shape), values.size());
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_integer(i, values[i]);
  return tensor;
}

Tensor Tensor::with_derivation(std::shared_ptr<const Derivation> derivation) const {
  Tensor tensor = *this;
  tensor.derivation_ = std::move(derivation);
  return tensor;
}

Tensor Tensor::aligned() const {
  const auto alignment = static_cast<uintptr_t>(byte_size(dtype_, 1));
  if (reinterpret_cast<uintptr_t>(bytes_.data()) % alignment == 0) return *this;
  Tensor copy = *this;
  copy.bytes_ = Bytes::copy(bytes_.data(), bytes_.size());
  return copy;
}

double Tensor::real(int64_t index) const {
  KILN_ASSERT(index >= 0 && index < size_);
  return to_real(dtype_, read_bits(bytes_.data(), bit_width(dtype_), index));
}

int64_t Tensor::integer(int64_t index) const {
  KILN_ASSERT(index >= 0 && index < size_);
  return to_integer(dtype_, read_bits(bytes_.data(), bit_width(dtype_), index));
}

void Tensor::set_real(int64_t index, double value) {
  KILN_ASSERT(index >= 0 && index < size_);
  write_bits(bytes_.mutable_data(), bit_width(dtype_), index, from_real(dtype_, value));
}

void Tensor::set_integer(int64_t index, int64_t value) {
  KILN_ASSERT(index >= 0 && index < size_);
  write_bits(bytes_.mutable_data(), bit_width(dtype_), index, from_signed(dtype_, value));
}

}  // namespace tk
