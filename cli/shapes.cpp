#include "shapes.h"

#include <charconv>

#include "text.h"

namespace cli {
namespace {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

struct NamedShapes {
  std::string name;
  std::vector<kiln::Shape> shapes;
};

NamedShapes parse(const std::string& argument) {
  const size_t equals = argument.rfind('=');  // The name may hold one too.
  if (equals == std::string::npos || equals == 0) {
    fail("--shape {}: the input's name is missing; write it like images=1x3x224x224", argument);
  }
  NamedShapes result{argument.substr(0, equals)};
  for (const std::string_view sizes : split(std::string_view(argument).substr(equals + 1), ":")) {
    result.shapes.push_back(parse_sizes(sizes, "--shape " + argument));
  }
  return result;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t end; (end = text.find_first_of(separators)) != std::string_view::npos;) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

kiln::Shape parse_sizes(std::string_view text, const std::string& context) {
  kiln::Shape shape;
  if (text == "scalar") return shape;
  for (const std::string_view part : split(text, "xX,")) {
    const std::string_view digits = trim(part);
    const char* last = digits.data() + digits.size();
    int64_t size = 0;
    const auto [end, error] = std::from_chars(digits.data(), last, size);
    if (error != std::errc() || end != last || size < 0) {
      fail("{}: '{}' is not a size; write a shape like 1x3x224x224", context, digits);
    }
    shape.push_back(size);
  }
  return shape;
}

const kiln::Shape* find_shape(const std::vector<kiln::NamedShape>& shapes, std::string_view name) {
  for (const kiln::NamedShape& named : shapes) {
    if (named.name == name) return &named.shape;
  }
  return nullptr;
}

kiln::NamedShape parse_shape(const std::string& argument) {
  const auto [name, shapes] = parse(argument);
  if (shapes.size() != 1) fail("--shape {}: give the one shape to run, not a range", argument);
  return {name, shapes[0]};
}

std::vector<kiln::ShapeRange> parse_ranges(const std::vector<std::string>& arguments) {
  std::vector<kiln::ShapeRange> ranges;
  for (const std::string& argument : arguments) {
    const auto [name, shapes] = parse(argument);
    if (shapes.size() != 1 && shapes.size() != 3) {
      fail("--shape {}: give one shape, or three as MIN:OPT:MAX", argument);
    }
    ranges.push_back({name, shapes.front(), shapes[shapes.size() / 2], shapes.back()});
  }
  return ranges;
}

}  // namespace cli
