#include "api/session/tensor.h"

#include <array>
#include <cstring>

#include "api/failure.h"
#include "base/error.h"
#include "base/file.h"
#include "eval/eval.h"
#include "ir/ops.h"
#include "kiln/tensor_file.h"
#include "network/onnx/tensor_proto.h"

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

std::optional<DType> find_dtype(DataType type) {
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  return std::nullopt;
}

Tensor deep_copy(const Tensor& tensor) {
  const Bytes& bytes = tensor.bytes();
  return {tensor.dtype(), tensor.shape(), Bytes::copy(bytes.data(), bytes.size())};
}

Tensor convert(const Tensor& tensor, DType dtype) {
  if (dtype == tensor.dtype()) return deep_copy(tensor);
  // As one row, since a host tensor may have more axes than a graph allows.
  const Ints row = {tensor.size()};
  const Tensor source = Tensor(tensor.dtype(), row, tensor.bytes()).aligned();
  Graph graph;
  const Value converted = cast(graph.add_input("x", {source.dtype(), to_shape(row)}), dtype);
  return {dtype, tensor.shape(), evaluate(converted.node(), {&source, 1}).bytes()};
}

}  // namespace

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

namespace kiln {

using namespace tk::api;

std::string to_string(DataType type) {
  const auto dtype = find_dtype(type);
  return dtype ? std::string(to_string(*dtype)) : tk::str("type {}", static_cast<int>(type));
}

int bit_width(DataType type) {
  const auto dtype = find_dtype(type);
  return dtype ? bit_width(*dtype) : 0;
}

bool is_float(DataType type) {
  const auto dtype = find_dtype(type);
  return dtype && is_float(*dtype);
}

Tensor Tensor::view(DataType type, Shape shape, const void* bytes, size_t byte_size,
                    std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.type_ = type;
  tensor.shape_ = std::move(shape);
  tensor.bytes_ = bytes;
  tensor.byte_size_ = byte_size;
  tensor.owner_ = std::move(owner);
  return tensor;
}

Result<Tensor> Tensor::copy(DataType type, Shape shape, const void* bytes, size_t byte_size) {
  return capture([&] {
    return to_public(deep_copy(from_public(view(type, std::move(shape), bytes, byte_size))));
  });
}

Result<Tensor> Tensor::zeros(DataType type, Shape shape) {
  return capture([&] {
    const tk::Tensor tensor(from_public(type), std::move(shape));
    if (tensor.size() > 0) std::memset(tensor.bytes().mutable_data(), 0, tensor.bytes().size());
    return to_public(tensor);
  });
}

size_t Tensor::size() const {
  const Result<int64_t> count = capture([&] { return from_public(*this).size(); });
  return count ? static_cast<size_t>(*count) : 0;
}

Result<Tensor> Tensor::cast(DataType type) const {
  return capture([&] { return to_public(convert(from_public(*this), from_public(type))); });
}

const Tensor* find(const Tensors& tensors, std::string_view name) {
  for (const NamedTensor& named : tensors) {
    if (named.name == name) return &named.tensor;
  }
  return nullptr;
}

Result<NamedTensor> read_onnx_tensor(const std::string& path) {
  return capture([&] {
    const tk::Bytes file = tk::read_file(path);
    return naming(path, [&] {
      const tk::NamedTensor read = tk::read_tensor_proto(file);
      return NamedTensor{read.name, to_public(deep_copy(read.tensor))};
    });
  });
}

Status write_onnx_tensor(const std::string& path, const NamedTensor& tensor) {
  return capture([&] {
    tk::write_file(path, tk::write_tensor_proto(tensor.name, from_public(tensor.tensor)));
    return std::monostate();
  });
}

}  // namespace kiln
