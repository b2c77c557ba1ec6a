#pragma once

#include <string>

#include "base/tensor.h"

namespace tk {

class ExternalData;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Reads a serialized TensorProto, such as a `.pb` file of ONNX's test data. Raw data is shared
/// with `message`, and need not be aligned.
NamedTensor read_tensor_proto(const Bytes& message);
NamedTensor read_tensor_proto(const Bytes& message, ExternalData& external);
/// The dense form of a SparseTensorProto.
NamedTensor read_sparse_tensor_proto(const Bytes& message, ExternalData& external);
std::string write_tensor_proto(std::string_view name, const Tensor& tensor);

/// Ends the refusal of what stays out on purpose, such as strings.
constexpr std::string_view kProviderAdvice =
    "; tensorkiln.ort.session runs such a model, and leaves that part to ONNX Runtime";

/// The element type for a value of ONNX's `TensorProto.DataType`. Fails on one that has none.
DType dtype_from_onnx(int64_t data_type);
/// The name of a data type that has no element type, such as "string"; empty for the rest.
std::string unsupported_onnx_type(int64_t data_type);

}  // namespace tk
