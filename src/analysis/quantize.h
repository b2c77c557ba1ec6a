#pragma once

// Explicit quantization of a float graph, in the form that `move_scales` turns into products of
// 8-bit codes: symmetric, with one scale for the data and one for each channel of the weights.

#include "analysis/runs.h"

namespace tk::analysis {

/// The largest magnitude of a code, for int8 and for float8e4m3fn.
constexpr float largest_code(DType codes) { return codes == DType::i8 ? 127 : 448; }

/// A value, and the matmuls or the convolutions that multiply it by weights.
struct Site {
  Value data;
  std::vector<const Node*> readers;

  /// What one step of the data's codes stands for.
  float scale = 1;
  /// For matmuls, and optional: a factor for each feature, which is taken from the data before it
  /// is quantized and given to the weights.
  std::vector<float> smoothing;
};

/// The sites at the top level of a lowered graph whose readers 8-bit tensor cores can compute. It
/// leaves out weights that are quantized already, and nodes that keep their precision.
std::vector<Site> find_sites(const Graph& graph, DType codes);

std::shared_ptr<Graph> quantize_sites(const Graph& graph, const std::vector<Site>& sites,
                                      DType codes);

/// Sets the scale and the smoothing of each site from the values that the samples give it.
void calibrate(const Graph& graph, std::vector<Site>& sites, DType codes, const Loader& load,
               const Samples& samples, const Progress& progress);

/// Probes for values of a graph that is not optimized.
Probes optimized_probes(const Graph& graph, const Values& values, const Loader& load);

}  // namespace tk::analysis
