#pragma once

// Messages and tables for people.

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/kiln.h"

namespace cli {

/// Ends the command with this message and exit status 1.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> pattern, Args&&... args) {
  throw std::runtime_error(fmt::format(pattern, std::forward<Args>(args)...));
}

/// With control characters escaped, so that a name from a model cannot command the terminal.
std::string printable(std::string_view text);

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// "512 B", "97.5 MiB".
std::string size_text(size_t bytes);
/// "1x3x224x224", as on the command line. A size with no bound reads "(any)".
std::string shape_text(const kiln::Shape& shape);
/// "float32[1, 3]".
std::string type_text(const kiln::Tensor& tensor);
/// "float32[batch, 3]".
std::string type_text(const kiln::TensorInfo& info);

using Table = std::vector<std::vector<std::string>>;
/// The title, then the rows indented, in aligned columns. Prints nothing if there are no rows.
void print_table(std::string_view title, const Table& rows);

}  // namespace cli
