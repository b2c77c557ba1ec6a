#pragma once

// Between the public tensor and the library's own. Both directions share the data.

#include <optional>

#include "base/tensor.h"
#include "kiln/tensor.h"

namespace tk::api {

kiln::DataType to_public(DType dtype);
kiln::Tensor to_public(const Tensor& tensor);

/// Nothing for a number that is no element type.
std::optional<DType> find_dtype(kiln::DataType type);
DType from_public(kiln::DataType type);
/// Fails unless the data fills the shape. The result is valid for as long as `tensor`.
Tensor from_public(const kiln::Tensor& tensor);

}  // namespace tk::api
