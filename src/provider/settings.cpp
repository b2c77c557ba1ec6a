#include "provider/settings.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <string_view>

#include "provider/status.h"

namespace provider {
namespace {

using kiln::Options;
using Text = std::string_view;

constexpr Text kPrefix = "ep.tensorkilnexecutionprovider.";

struct Setting {
  Text key;
  Text value;

  [[noreturn]] void refuse(Text expected) const {
    fail(kiln::ErrorCode::invalid_argument, "Tensorkiln's option '{}' is '{}', but must be {}", key,
         value, expected);
  }

  bool flag() const {
    if (value == "1" || value == "True" || value == "true") return true;
    if (value == "0" || value == "False" || value == "false") return false;
    refuse("1 or 0");
  }

  template <class Integer>
  Integer integer(Text text, Text expected = "an integer") const {
    Integer result = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), result);
    if (error != std::errc() || end != text.data() + text.size()) refuse(expected);
    return result;
  }

  template <class Signature>
  Signature* function() const {
    const auto address = integer<uintptr_t>(value, "a function's address");
    if (address == 0) refuse("a function's address");
    return reinterpret_cast<Signature*>(address);
  }
};

std::vector<Text> split(Text text, char separator) {
  std::vector<Text> parts;
  for (size_t start = 0; !text.empty() && start <= text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

kiln::ShapeRange read_range(Text input, const Setting& setting) {
  constexpr Text kExpected = "three shapes, as in 1x16,4x16,8x16";
  std::vector<kiln::Shape> shapes;
  for (const Text text : split(setting.value, ',')) {
    kiln::Shape& shape = shapes.emplace_back();
    for (const Text size : split(text, 'x')) {
      shape.push_back(setting.integer<int64_t>(size, kExpected));
    }
  }
  if (shapes.size() != 3) setting.refuse(kExpected);
  return {std::string(input), shapes[0], shapes[1], shapes[2]};
}

void apply(const Setting& setting, Options& options) {
  static const std::map<Text, bool Options::*> flags = {
      {"allow_host_code", &Options::allow_host_code},
      {"bf16", &Options::bf16},
      {"cublas", &Options::cublas},
      {"cuda_graphs", &Options::cuda_graphs},
      {"cudnn", &Options::cudnn},
      {"fp16", &Options::fp16},
      {"int4", &Options::int4},
      {"refit", &Options::refit},
      {"strip", &Options::strip},
      {"tf32", &Options::tf32},
      {"weight_streaming", &Options::weight_streaming}};
  const auto [key, value] = setting;
  if (const auto flag = flags.find(key); flag != flags.end()) {
    options.*flag->second = setting.flag();
  } else if (key == "device") {
    options.device = value;
  } else if (key == "threads") {
    options.threads = setting.integer<int>(value);
  } else if (key == "cache_folder") {
    options.cache_folder = value;
  } else if (key == "weight_budget") {
    options.weight_budget = value;
  } else if (key == "embedded_plugins") {
    for (const Text path : split(value, ':')) options.embedded_plugins.emplace_back(path);
  } else if (key.starts_with("shapes.")) {
    options.shapes.push_back(read_range(key.substr(key.find('.') + 1), setting));
  } else if (key == "log_function") {
    options.log = [log = setting.function<void(int, const char*)>()](kiln::Severity severity,
                                                                     const std::string& message) {
      log(static_cast<int>(severity), message.c_str());
    };
  } else if (key == "progress_function") {
    options.progress = [report = setting.function<int(const char*, int, int)>()](
                           const std::string& phase, int done, int total) {
      return report(phase.c_str(), done, total) != 0;
    };
  } else {
    fail(kiln::ErrorCode::invalid_argument,
         "Tensorkiln has no option '{}'; docs/onnxruntime.md lists them", key);
  }
}

ort::LoggingLevel level_of(kiln::Severity severity) {
  switch (severity) {
    case kiln::Severity::error: return ort::LoggingLevel::error;
    case kiln::Severity::warning: return ort::LoggingLevel::warning;
    case kiln::Severity::info: return ort::LoggingLevel::info;
    default: return ort::LoggingLevel::verbose;
  }
}

}  // namespace

Options read_options(const ort::SessionOptions* session, const ort::Logger* logger) {
  Options options;
  options.log = [logger](kiln::Severity severity, const std::string& message) {
    const ort::OwnedStatus ignored(
        ort::Logger_LogMessage(logger, level_of(severity), message.c_str(), "", 0, "tensorkiln"));
  };
  const ort::OwnedKeyValuePairs entries(ort::GetSessionOptionsConfigEntries(session));
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  ort::GetKeyValuePairs(entries.get(), &keys, &values, &count);
  for (size_t i = 0; i < count; ++i) {
    const Text key = keys[i];
    if (key.starts_with(kPrefix)) apply({key.substr(kPrefix.size()), values[i]}, options);
  }
  return options;
}

Options options_for(const Nodes& nodes, Options options) {
  const std::vector<std::string> inputs = names_of(values_entering(nodes));
  std::erase_if(options.shapes, [&](const kiln::ShapeRange& range) {
    return std::ranges::count(inputs, range.name) == 0;
  });
  return options;
}

}  // namespace provider
