#pragma once

#include <optional>
#include <string>

#include "base/tensor.h"

namespace tk {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Reads a serialized TensorProto, such as a `.pb` file of ONNX's test data. Raw data is shared
/// with `message`, and need not be aligned.
NamedTensor read_tensor_proto(const Bytes& message);
std::string write_tensor_proto(std::string_view name, const Tensor& tensor);

/// The element type for a value of ONNX's `TensorProto.DataType`. Fails on one that has none.
DType dtype_from_onnx(int64_t data_type);

}  // namespace tk
