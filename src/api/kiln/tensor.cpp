#include "boundary/tensor.h"

#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "boundary/failure.h"
#include "eval/eval.h"
#include "ir/ops.h"
#include "kiln/tensor_file.h"
#include "network/onnx/tensor_proto.h"

namespace tk::api {
namespace {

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
