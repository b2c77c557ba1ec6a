#pragma once

#include <optional>
#include <string_view>

namespace tk {

/// For contents that are not ONNX: what they are and what to do, as in "a GGUF model; ...".
std::optional<std::string_view> identify_foreign_file(std::string_view contents);

bool is_lfs_pointer(std::string_view contents);

}  // namespace tk
