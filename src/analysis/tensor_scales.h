#pragma once

// Calibration as TensorRT 10 does it: one int8 scale for each named tensor of a network.

#include "analysis/histogram.h"
#include "analysis/runs.h"
#include "network/lower.h"

namespace tk::analysis {

/// By the tensor's name.
using Scales = std::map<std::string, float>;
using Histograms = std::map<std::string, Histogram>;

/// For each float tensor of a lowered network, but for its weights.
Histograms measure_tensors(const Graph& graph, const LoweredTensors& tensors, const Loader& load,
                           const Samples& samples, const Progress& progress);

/// Quantizes each site whose data has a dynamic range, or else one of `scales`. Warns of the rest.
std::shared_ptr<Graph> quantize_by_scales(const Graph& graph, const LoweredTensors& tensors,
                                          const Scales& scales, const Log& log);

/// Whether the graph holds Q/DQ pairs of its own.
bool is_explicitly_quantized(const Graph& graph);

/// TensorRT's text format: a line like "TRT-101600-MinMaxCalibration", then "NAME: SCALE" for each
/// tensor, with the bits of the float32 in hexadecimal.
struct CalibrationCache {
  int version = 0;
  std::string algorithm;
  Scales scales;
};
std::string to_text(const CalibrationCache& cache);
CalibrationCache parse_calibration_cache(std::string_view text);

/// A format of our own. Nothing for text in any other.
std::string to_text(const Histograms& histograms);
std::optional<Histograms> parse_histograms(std::string_view text);

}  // namespace tk::analysis
