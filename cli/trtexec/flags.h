#pragma once

// trtexec's command line.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "NvInfer.h"
#include "kiln/benchmark.h"
#include "values.h"

namespace cli::trtexec {

/// Files of inputs, and of the outputs that they should give.
struct ReferencePair {
  std::vector<NamedValue> inputs;
  std::vector<NamedValue> outputs;
};

struct AccuracyCheck {
  enum class Loss : uint8_t { l0, l1, l2, l_inf, cosine };
  Loss loss = Loss::l0;
  double atol = 1e-5;
  double rtol = 1e-5;
  std::optional<double> threshold;
};

/// What the flags asked for. An empty path is a flag that was not given.
struct Settings {
  bool help = false;
  bool verbose = false;
  /// Lines to log first: one for each flag that has no effect.
  std::vector<std::string> notes;
  bool stops_at_once = false;
  std::string device;
  std::vector<std::string> static_plugins;
  std::vector<std::string> dynamic_plugins;
  std::vector<std::string> serialized_plugins;

  std::string onnx;
  std::string load_engine;
  std::string save_engine;
  std::string timing_cache;
  std::string calibration;
  std::vector<std::vector<kiln::ShapeRange>> profiles;
  std::vector<PortFormat> input_formats;
  std::vector<PortFormat> output_formats;
  std::vector<LayerTypes> layer_precisions;
  std::vector<LayerTypes> layer_output_types;
  std::vector<std::string> debug_tensors;
  bool debugs_unfused = false;
  bool plugins_override = false;
  bool strongly_typed = false;
  bool refittable = false;
  bool strip_weights = false;
  /// What the remaining flags of a build do, in their order.
  std::vector<std::function<void(nvinfer1::IBuilderConfig&)>> configure;

  std::string refit_from;
  bool time_refit = false;
  bool time_deserialize = false;
  bool only_version = false;

  bool skip_inference = false;
  int profile = 0;
  std::vector<kiln::NamedShape> shapes;
  /// By --refPair. The first one's inputs are timed.
  std::map<int, ReferencePair> pairs;
  AccuracyCheck accuracy;
  double sleep_ms = 0;
  kiln::Options session{.cuda_graphs = false};
  kiln::BenchmarkOptions benchmark{
      .warmup = 0, .runs = 10, .warmup_ms = 200, .duration_ms = 3000, .transfers = true};

  int average_runs = 10;
  std::vector<double> percentiles = {90, 95, 99};
  bool dump_output = false;
  bool dump_raw = false;
  bool dump_profile = false;
  bool dump_layers = false;
  bool dump_shape_ranges = false;
  bool dump_refit = false;
  std::string export_times;
  std::string export_output;
  std::string export_profile;
  std::string export_layers;
  std::vector<NamedValue> debug_files;
  std::vector<std::string> debug_formats;  ///< To write all of `debug_tensors` in.
};

/// Fails with the name of a flag that is unknown, unsupported, malformed or at odds with another.
Settings parse_flags(const std::vector<std::string>& arguments);

std::string help_text();

}  // namespace cli::trtexec
