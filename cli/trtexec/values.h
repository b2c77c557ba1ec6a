#pragma once

// The small languages in which trtexec's flags take their values. Each function fails with what
// is wrong, and leaves naming the flag to its caller.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "NvInfer.h"
#include "kiln/kiln.h"

namespace cli::trtexec {

double parse_number(std::string_view text, double min, double max);
int parse_integer(std::string_view text, int min, int max);
/// "1.5G", with B, K, M or G, or else in units of `unit` bytes.
size_t parse_bytes(std::string_view text, size_t unit);
/// The position of `text` among `choices`.
int parse_choice(std::string_view text, const std::vector<std::string>& choices);

struct NamedValue {
  std::string name;
  std::string value;
};

/// "a:1,'b:0':2". Without quotes, a name ends at the last colon.
std::vector<NamedValue> parse_named(std::string_view text);
/// "a:1x3,b:scalar".
std::vector<kiln::NamedShape> parse_shapes(std::string_view text);

/// Whether `pattern` has a `*`, for which some text makes it `name`.
bool matches(std::string_view pattern, std::string_view name);

/// `items`, with each pattern replaced by the `names` that it matches and that are not there yet.
/// One that matches nothing stays, to be reported.
template <class Named>
std::vector<Named> expanded(std::vector<Named> items, const std::vector<std::string>& names) {
  const std::vector<Named> given = items;
  std::erase_if(items, [&](const Named& item) {
    return std::ranges::count(names, item.name) == 0 &&
           std::ranges::any_of(names, [&](const auto& name) { return matches(item.name, name); });
  });
  for (const std::string& name : names) {
    const auto pattern =
        std::ranges::find_if(given, [&](const Named& item) { return matches(item.name, name); });
    if (pattern != given.end() && std::ranges::count(given, name, &Named::name) == 0)
      items.emplace_back(*pattern).name = name;
  }
  return items;
}

struct LayerTypes {
  std::string pattern;
  std::vector<nvinfer1::DataType> types;
};

/// "conv1:fp16,block*:fp32+int32".
std::vector<LayerTypes> parse_layer_types(std::string_view text);

struct PortFormat {
  nvinfer1::DataType type;
  nvinfer1::TensorFormats layouts = 0;
};

/// "fp16:chw,int32:chw+hwc".
std::vector<PortFormat> parse_formats(std::string_view text);
/// "+CUDNN,-CUBLAS", applied to `sources`.
nvinfer1::TacticSources edit_tactic_sources(std::string_view text, nvinfer1::TacticSources sources);

}  // namespace cli::trtexec
