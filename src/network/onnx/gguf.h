#pragma once

#include "network/call.h"

namespace tk {

/// The float32 tensor of `shape` that a vector of bytes holds in one of GGUF's block formats, which
/// is named as in "gguf:q4_0".
Value decode_gguf(Value bytes, std::string_view format, const Shape& shape);

}  // namespace tk
