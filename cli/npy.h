#pragma once

// NumPy's `.npy` format, versions 1 to 3.

#include <string>
#include <string_view>

#include "kiln/tensor.h"

namespace cli {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// The type itself if NumPy has it, or else the NumPy type that holds all of its values.
kiln::DataType npy_type(kiln::DataType type);

/// Reads a file's bytes, in C or Fortran order and either byte order. `path` is for messages.
kiln::Tensor parse_npy(std::string_view bytes, const std::string& path);

/// What goes before the tensor's bytes in its file. The type must be one that NumPy has.
std::string npy_header(const kiln::Tensor& tensor);

}  // namespace cli
