#pragma once

// ONNX's `.pb` tensor files: one serialized `TensorProto` each.

#include <string>

#include "kiln/tensor.h"

namespace kiln {

/// The name is the one in the file, and may be empty.
KILN_API Result<NamedTensor> read_onnx_tensor(const std::string& path);
/// Replaces the file by an atomic rename.
KILN_API Status write_onnx_tensor(const std::string& path, const NamedTensor& tensor);

}  // namespace kiln
