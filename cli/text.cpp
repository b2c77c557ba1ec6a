#include "text.h"

#include <algorithm>
#include <array>

namespace cli {
namespace {

size_t character_count(std::string_view utf8) {
  return std::count_if(utf8.begin(), utf8.end(), [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if ((byte < ' ' && c != '\n' && c != '\t') || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += c;
    }
  }
  return result;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string result;
  for (size_t i = 0; i < parts.size(); ++i) result.append(i ? separator : "").append(parts[i]);
  return result;
}

std::string size_text(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{:.1f} {}", size, kUnits[unit]);
}

std::string shape_text(const kiln::Shape& shape) {
  std::vector<std::string> sizes;
  for (const int64_t size : shape) sizes.push_back(size < 0 ? "(any)" : std::to_string(size));
  return shape.empty() ? "scalar" : join(sizes, "x");
}

std::string type_text(const kiln::Tensor& tensor) {
  std::vector<std::string> sizes;
  for (const int64_t size : tensor.shape()) sizes.push_back(std::to_string(size));
  return fmt::format("{}[{}]", kiln::to_string(tensor.type()), join(sizes));
}

std::string type_text(const kiln::TensorInfo& info) {
  return fmt::format("{}[{}]", kiln::to_string(info.type), join(info.dimensions));
}

void print_table(std::string_view title, const Table& rows) {
  if (rows.empty()) return;
  constexpr size_t kWidest = 48;  // One long cell shifts its own row, not all of them.
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(kWidest, character_count(row[i])));
    }
  }
  fmt::print("{}\n", printable(title));
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0) continue;
      line += "  " + row[i];
      line.append(widths[i] - std::min(widths[i], character_count(row[i])), ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", printable(line));
  }
}

}  // namespace cli
