#include "boundary/tensor.h"

#include <array>

#include "base/error.h"

namespace tk::api {
namespace {

using kiln::DataType;

constexpr auto kTypes = std::to_array<std::pair<DataType, DType>>({
    {DataType::float64, DType::f64},
    {DataType::float32, DType::f32},
    {DataType::float16, DType::f16},
    {DataType::bfloat16, DType::bf16},
    {DataType::float8e4m3fn, DType::f8e4m3fn},
    {DataType::float8e4m3fnuz, DType::f8e4m3fnuz},
    {DataType::float8e5m2, DType::f8e5m2},
    {DataType::float8e5m2fnuz, DType::f8e5m2fnuz},
    {DataType::float8e8m0, DType::f8e8m0},
    {DataType::float4e2m1, DType::f4e2m1},
    {DataType::int64, DType::i64},
    {DataType::int32, DType::i32},
    {DataType::int16, DType::i16},
    {DataType::int8, DType::i8},
    {DataType::int4, DType::i4},
    {DataType::int2, DType::i2},
    {DataType::uint64, DType::u64},
    {DataType::uint32, DType::u32},
    {DataType::uint16, DType::u16},
    {DataType::uint8, DType::u8},
    {DataType::uint4, DType::u4},
    {DataType::uint2, DType::u2},
    {DataType::boolean, DType::boolean},
});

}  // namespace

std::optional<DType> find_dtype(DataType type) {
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  return std::nullopt;
}

DataType to_public(DType dtype) {
  for (const auto& [theirs, ours] : kTypes) {
    if (ours == dtype) return theirs;
  }
  fail(Fault::internal, "{} has no public element type", dtype);
}

kiln::Tensor to_public(const Tensor& tensor) {
  const Bytes& bytes = tensor.bytes();
  return kiln::Tensor::view(to_public(tensor.dtype()), tensor.shape(), bytes.data(), bytes.size(),
                            std::make_shared<Bytes>(bytes));
}

DType from_public(DataType type) {
  if (const auto dtype = find_dtype(type)) return *dtype;
  fail(Fault::invalid_argument, "{} is no element type", static_cast<int>(type));
}

Tensor from_public(const kiln::Tensor& tensor) {
  if (!tensor.bytes() && tensor.byte_size() > 0) fail(Fault::invalid_argument, "the data is null");
  return {from_public(tensor.type()), tensor.shape(),
          Bytes::borrow(tensor.bytes(), tensor.byte_size())};
}

}  // namespace tk::api
