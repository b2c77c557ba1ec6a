#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kiln/result.h"

namespace kiln {

/// Element types, numbered as in ONNX's `TensorProto`. Those under 8 bits are packed from the low
/// bits of a byte up.
enum class DataType : int32_t {
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
  float8e4m3fn = 17,
  float8e4m3fnuz = 18,
  float8e5m2 = 19,
  float8e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
  float4e2m1 = 23,
  float8e8m0 = 24,
  uint2 = 25,
  int2 = 26,
};

/// "float32", "int8", "bool" and so on.
KILN_API std::string to_string(DataType type);
/// 0 for a number that names no type.
KILN_API int bit_width(DataType type);
KILN_API bool is_float(DataType type);

/// The element type that a C++ arithmetic type is.
template <class T>
constexpr DataType data_type_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "not an element type");
  constexpr bool kSigned = std::is_signed_v<T>;
  if (std::is_same_v<T, bool>) return DataType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DataType::float32 : DataType::float64;
  switch (sizeof(T)) {
    case 1: return kSigned ? DataType::int8 : DataType::uint8;
    case 2: return kSigned ? DataType::int16 : DataType::uint16;
    case 4: return kSigned ? DataType::int32 : DataType::uint32;
    default: return kSigned ? DataType::int64 : DataType::uint64;
  }
}

using Shape = std::vector<int64_t>;

/// A dense row-major array in host memory. It never changes, and copies share the data.
///
/// Data that does not fill the shape exactly is reported by the call that is given the tensor.
class KILN_API Tensor {
 public:
  /// No elements.
  Tensor() = default;

  /// Copies the values, as in `Tensor({2, 2}, std::vector<float>{1, 2, 3, 4})`.
  template <class T>
  Tensor(Shape shape, const std::vector<T>& values)
      : type_(data_type_of<T>()), shape_(std::move(shape)), byte_size_(values.size() * sizeof(T)) {
    const std::shared_ptr<T[]> copy(new T[values.size()]);  // NOLINT(*-avoid-c-arrays)
    std::copy(values.begin(), values.end(), copy.get());
    bytes_ = copy.get();
    owner_ = copy;
  }

  /// Copies nothing. The memory must stay as it is while the tensor lives, and `owner` is kept
  /// alive for that long.
  static Tensor view(DataType type, Shape shape, const void* bytes, size_t byte_size,
                     std::shared_ptr<const void> owner = nullptr);
  static Result<Tensor> copy(DataType type, Shape shape, const void* bytes, size_t byte_size);
  static Result<Tensor> zeros(DataType type, Shape shape);

  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  /// The number of elements, or 0 if the data does not fill the shape exactly.
  size_t size() const;
  const void* bytes() const { return bytes_; }
  size_t byte_size() const { return byte_size_; }

  /// The elements, or null if they are not of type `T`.
  template <class T>
  const T* data() const {
    return type_ == data_type_of<T>() ? static_cast<const T*>(bytes_) : nullptr;
  }

  /// Converted as ONNX's Cast converts: the way into and out of types that C++ lacks.
  Result<Tensor> cast(DataType type) const;

  /// The elements, converted to `T`.
  template <class T>
  Result<std::vector<T>> values() const {
    const Result<Tensor> converted = cast(data_type_of<T>());
    if (!converted) return converted.error();
    const T* first = converted->template data<T>();
    return std::vector<T>(first, first + converted->size());
  }

 private:
  DataType type_ = DataType::float32;
  Shape shape_ = {0};
  const void* bytes_ = nullptr;
  size_t byte_size_ = 0;
  std::shared_ptr<const void> owner_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};
using Tensors = std::vector<NamedTensor>;

/// Null if no tensor has that name.
KILN_API const Tensor* find(const Tensors& tensors, std::string_view name);

}  // namespace kiln
