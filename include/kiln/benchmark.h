#pragma once

// Times a model, by default on inputs that stay on the device.

#include <cstddef>
#include <string>
#include <vector>

#include "kiln/describe.h"
#include "kiln/kiln.h"

namespace kiln {

struct BenchmarkOptions {
  bool tune = true;  ///< Choose the fastest kernels before timing, as `Session::tune` does.
  int warmup = 10;   ///< Runs before those that count.
  int runs = 100;
  bool layers = false;  ///< Also time each layer, in further runs without a CUDA graph.

  /// Each phase goes on until it has both its runs and its wall-clock time.
  double warmup_ms = 0;
  double duration_ms = 0;
  int streams = 1;  ///< Contexts that run at once, each on a thread, and each for all of the above.
  /// On a GPU, copy the inputs there before each run and the outputs back after it.
  bool transfers = false;
  /// Kernels and tactics, as `IRuntimeCache` serializes them: read first if the file exists, and
  /// written after tuning.
  std::string cache_file;
};

/// One run, in milliseconds. Starts count from that of the timed runs.
struct RunTimes {
  /// By the device's clock. The three follow each other.
  double start_ms = 0;
  double to_device_ms = 0;
  double compute_ms = 0;
  double to_host_ms = 0;
  /// By the host's.
  double enqueue_start_ms = 0;
  double enqueue_ms = 0;
};

struct LayerTime {
  LayerInfo layer;
  double ms = 0;  ///< The median of a few runs.
};

struct Benchmark {
  /// Wall-clock times. The first three are those of `Session::open`.
  double build_ms = 0;      ///< 0 for an engine.
  double device_ms = 0;     ///< Starting the device: for a GPU, the driver and its context.
  double load_ms = 0;       ///< Reading the engine and placing its weights.
  double first_run_ms = 0;  ///< The session's first run, with the compiling that it waited for.
  double tune_ms = 0;

  std::vector<float> run_ms;  ///< The device's own time for each run, in order.
  double wall_ms = 0;         ///< For all of those runs together: the base for throughput.
  std::vector<LayerTime> layers;

  /// Device memory.
  size_t weight_bytes = 0;
  size_t activation_bytes = 0;
  size_t io_bytes = 0;

  Tensors outputs;  ///< Of one more run on spoiled memory, so that what was timed can be checked.

  std::vector<RunTimes> trace;  ///< The runs of `run_ms`, whose times are their `compute_ms`.
  int64_t warmup_runs = 0;
  double warmup_ms = 0;

  double first_result_ms() const { return build_ms + device_ms + load_ms + first_run_ms; }
};

KILN_API Result<Benchmark> benchmark(const Session& session, const Tensors& inputs,
                                     const BenchmarkOptions& options = {});

}  // namespace kiln
