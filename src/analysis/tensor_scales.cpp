#include "analysis/tensor_scales.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "analysis/quantize.h"
#include "analysis/work.h"
#include "base/error.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk::analysis {
namespace {

constexpr std::string_view kCachePrefix = "TRT-";
constexpr std::string_view kHistogramsHeader = "Tensorkiln histograms 1";

/// Without empty ones. A cache may have come from Windows, or from a C string.
std::vector<std::string_view> lines_of(std::string_view text) {
  constexpr std::string_view kBreaks("\n\r\0", 3);
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const size_t length = std::min(text.find_first_of(kBreaks), text.size());
    if (length > 0) lines.push_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return lines;
}

/// The name and the value. A name may hold colons too.
std::pair<std::string, std::string_view> split_entry(std::string_view line) {
  const size_t colon = line.rfind(": ");
  if (colon == std::string_view::npos) return {};
  return {std::string(line.substr(0, colon)), line.substr(colon + 2)};
}

template <class Number>
bool parse_whole(std::string_view text, Number& number, int base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return error == std::errc() && end == text.data() + text.size();
}

[[noreturn]] void fail_cache(std::string_view line, std::string_view expected) {
  fail(Fault::invalid_argument,
       "the calibration cache has the line '{}' where {} is expected; delete the cache, and "
       "calibrate again",
       line.substr(0, 200), expected);
}

/// By `Value::id()`. A dynamic range wins over calibration.
std::map<int, float> scales_by_value(const LoweredTensors& tensors, const Scales& scales) {
  std::map<int, float> found;
  for (const auto& [tensor, value] : tensors) {
    if (const auto& range = tensor->dynamic_range) {
      const float limit = std::max(std::abs(range->low), std::abs(range->high));
      found[value.id()] = limit / largest_code(DType::i8);
    } else if (const auto scale = scales.find(tensor->name); scale != scales.end()) {
      found.emplace(value.id(), scale->second);
    }
  }
  return found;
}

}  // namespace

Histograms measure_tensors(const Graph& graph, const LoweredTensors& tensors, const Loader& load,
                           const Samples& samples, const Progress& progress) {
  Histograms histograms;
  Values values;
  std::vector<Histogram*> targets;
  for (const auto& [tensor, value] : tensors) {
    if (!is_real(value.dtype()) || under_views(value).is(Op::constant)) continue;
    // A cache has one line for each name.
    if (lines_of(tensor->name) != std::vector<std::string_view>{tensor->name}) continue;
    values.push_back(value);
    targets.push_back(&histograms[tensor->name]);
  }
  if (values.empty()) return {};
  observe({optimized_probes(graph, values, load)}, samples, progress,
          [&](size_t i, const Sample&, const Tensors& sides) { targets[i]->include(sides[0]); });
  return histograms;
}

std::shared_ptr<Graph> quantize_by_scales(const Graph& graph, const LoweredTensors& tensors,
                                          const Scales& scales, const Log& log) {
  const std::map<int, float> known = scales_by_value(tensors, scales);
  std::vector<Site> scaled;
  std::vector<Site> unscaled;
  for (Site& site : find_sites(graph, DType::i8)) {
    Value x = site.data;
    while (!known.contains(x.id()) && (is_view(x.op()) || x.is(Op::pad) || is_real_cast(x))) {
      x = x.input(0);
    }
    const auto scale = known.find(x.id());
    if (scale != known.end()) site.scale = scale->second;
    (scale != known.end() ? scaled : unscaled).push_back(std::move(site));
  }
  if (!unscaled.empty()) {
    log(Severity::warning,
        str("{} and {} other layers are not quantized, as what they read has neither a calibrated "
            "scale nor a dynamic range",
            unscaled[0].readers[0]->origin, unscaled.size() - 1));
  } else if (scaled.empty()) {
    log(Severity::warning, "no layer of the network can be quantized to int8");
  }
  return quantize_sites(graph, scaled, DType::i8);
}

bool is_explicitly_quantized(const Graph& graph) {
  bool found = false;
  for_each_node(graph, [&](const Node& node) {
    found = found || (node.op == Op::cast && as_quantization(node.result()));
  });
  return found;
}

std::string to_text(const CalibrationCache& cache) {
  std::string text = str("{}{}-{}\n", kCachePrefix, cache.version, cache.algorithm);
  for (const auto& [name, scale] : cache.scales) {
    text += str("{}: {:x}\n", name, std::bit_cast<uint32_t>(scale));
  }
  return text;
}

CalibrationCache parse_calibration_cache(std::string_view text) {
  const std::vector<std::string_view> lines = lines_of(text);
  const std::string_view header = lines.empty() ? "" : lines[0];
  const size_t dash = header.find('-', kCachePrefix.size());
  CalibrationCache cache;
  if (!header.starts_with(kCachePrefix) || dash == std::string_view::npos ||
      !parse_whole(header.substr(0, dash).substr(kCachePrefix.size()), cache.version, 10)) {
    fail_cache(header, "TRT-VERSION-ALGORITHM");
  }
  cache.algorithm = header.substr(dash + 1);
  for (const std::string_view line : std::span(lines).subspan(1)) {
    const auto [name, digits] = split_entry(line);
    uint32_t bits = 0;
    if (!parse_whole(digits, bits, 16)) fail_cache(line, "NAME: HEXADECIMAL");
    const auto scale = std::bit_cast<float>(bits);
    // A tensor that holds a mask may have an infinite scale. It then stays a float.
    if (std::isfinite(scale) && scale >= 0) cache.scales[name] = scale;
  }
  return cache;
}

std::string to_text(const Histograms& histograms) {
  std::string text = str("{}\n", kHistogramsHeader);
  for (const auto& [name, histogram] : histograms)
    text += str("{}: {}\n", name, histogram.to_text());
  return text;
}

std::optional<Histograms> parse_histograms(std::string_view text) {
  const std::vector<std::string_view> lines = lines_of(text);
  if (lines.empty() || lines[0] != kHistogramsHeader) return std::nullopt;
  Histograms histograms;
  for (const std::string_view line : std::span(lines).subspan(1)) {
    const auto [name, counts] = split_entry(line);
    const std::optional<Histogram> histogram = Histogram::from_text(counts);
    if (!histogram) return std::nullopt;
    histograms[name] = *histogram;
  }
  return histograms;
}

}  // namespace tk::analysis
