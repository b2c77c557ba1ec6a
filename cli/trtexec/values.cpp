#include "values.h"

#include <algorithm>
#include <charconv>

#include "../shapes.h"
#include "../text.h"

namespace cli::trtexec {
namespace {

template <class T>
T parse_within(std::string_view text, T min, T max, const char* kind) {
  T value = 0;
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last || !(value >= min && value <= max)) {
    fail("'{}' is not {} from {} to {}", text, kind, min, max);
  }
  return value;
}

nvinfer1::DataType parse_type(std::string_view text) {
  // In the order of their enum.
  return static_cast<nvinfer1::DataType>(parse_choice(
      text, {"fp32", "fp16", "int8", "int32", "bool", "uint8", "fp8", "bf16", "int64"}));
}

}  // namespace

double parse_number(std::string_view text, double min, double max) {
  return parse_within(text, min, max, "a number");
}

int parse_integer(std::string_view text, int min, int max) {
  return parse_within(text, min, max, "a whole number");
}

size_t parse_bytes(std::string_view text, size_t unit) {
  const size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
  if (end < text.size()) {
    const std::vector<std::string> units = {"B", "K", "M", "G",   "b",   "k",
                                            "m", "g", "",  "KiB", "MiB", "GiB"};
    const auto found = std::find(units.begin(), units.end(), text.substr(end));
    if (found == units.end()) fail("'{}' is not a size; write one like 512M or 1.5G", text);
    unit = size_t{1} << 10 * ((found - units.begin()) % 4);
  }
  const auto scale = static_cast<double>(unit);
  return static_cast<size_t>(parse_number(text.substr(0, end), 0, 0x1p62 / scale) * scale);
}

int parse_choice(std::string_view text, const std::vector<std::string>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), text);
  if (found == choices.end()) fail("'{}' is not one of {}", text, join(choices));
  return static_cast<int>(found - choices.begin());
}

std::vector<NamedValue> parse_named(std::string_view text) {
  std::vector<NamedValue> items;
  do {
    const bool quoted = text.starts_with('\'');
    const size_t quote_end = quoted ? text.find("':", 1) : 0;
    const std::string_view item = text.substr(0, text.find(',', quote_end));
    const size_t name_end = quoted ? quote_end : item.rfind(':');
    if (name_end == std::string_view::npos) fail("'{}' is not of the form NAME:VALUE", item);
    const size_t quotes = quoted ? 1 : 0;
    const std::string name(item.substr(quotes, name_end - quotes));
    for (const NamedValue& earlier : items) {
      if (earlier.name == name) fail("'{}' is named twice", name);
    }
    items.push_back({name, std::string(item.substr(name_end + quotes + 1))});
    text.remove_prefix(std::min(item.size() + 1, text.size()));
  } while (!text.empty());
  return items;
}

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  return star != std::string_view::npos && name.size() + 1 >= pattern.size() &&
         name.starts_with(pattern.substr(0, star)) && name.ends_with(pattern.substr(star + 1));
}

std::vector<kiln::NamedShape> parse_shapes(std::string_view text) {
  std::vector<kiln::NamedShape> shapes;
  for (const auto& [name, sizes] : parse_named(text)) {
    shapes.push_back({name, parse_sizes(sizes, fmt::format("input '{}'", name))});
  }
  return shapes;
}

std::vector<LayerTypes> parse_layer_types(std::string_view text) {
  std::vector<LayerTypes> all;
  for (const std::string_view item : split(text, ",")) {
    const NamedValue named = parse_named(item).front();
    LayerTypes& layer = all.emplace_back(LayerTypes{named.name});
    for (const std::string_view type : split(named.value, "+"))
      layer.types.push_back(parse_type(type));
  }
  return all;
}

std::vector<PortFormat> parse_formats(std::string_view text) {
  // In the order of their enum.
  const std::vector<std::string> layouts = {"chw",      "chw2",  "hwc8",   "chw4", "chw16",
                                            "chw32",    "dhwc8", "cdhw32", "hwc",  "dla_linear",
                                            "dla_hwc4", "hwc16", "dhwc"};
  std::vector<PortFormat> formats;
  for (const std::string_view item : split(text, ",")) {
    const std::vector<std::string_view> parts = split(item, ":");
    if (parts.size() != 2) fail("'{}' is not of the form TYPE:FORMAT, as in fp16:chw", item);
    PortFormat format{parse_type(parts[0])};
    for (const std::string_view layout : split(parts[1], "+")) {
      format.layouts |= 1U << parse_choice(layout, layouts);
    }
    formats.push_back(format);
  }
  return formats;
}

nvinfer1::TacticSources edit_tactic_sources(std::string_view text,
                                            nvinfer1::TacticSources sources) {
  for (const std::string_view item : split(text, ",")) {
    const bool on = item.starts_with('+');
    if (!on && !item.starts_with('-')) fail("'{}' must start with + or -", item);
    std::string name(item.substr(1));
    for (char& letter : name) letter = static_cast<char>(std::toupper(uint8_t(letter)));
    if (name == "CUBLASLT") name = "CUBLAS_LT";
    const uint32_t bit = 1U << parse_choice(name, {"EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS",
                                                   "CUBLAS", "CUBLAS_LT", "CUDNN"});
    sources = on ? sources | bit : sources & ~bit;
  }
  return sources;
}

}  // namespace cli::trtexec
