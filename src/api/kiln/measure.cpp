// What a session can say about itself: its description, and how fast it runs.

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "analysis/rows.h"
#include "base/file.h"
#include "boundary/failure.h"
#include "cuda/jit/work_queue.h"
#include "kiln/benchmark.h"
#include "kiln/describe.h"
#include "runtime/runtime_cache.h"
#include "session/engine_summary.h"
#include "session/session.h"
#include "session/stopwatch.h"
#include "session/timed_runs.h"

namespace tk::api {
namespace {

std::vector<kiln::ShapeRange> ranges_of(const Profile& profile, const Engine& engine) {
  std::vector<kiln::ShapeRange> ranges;
  for (const Port& port : engine.ports()) {
    const Ints sizes = static_sizes(port.type.shape);
    if (!port.is_input || std::count(sizes.begin(), sizes.end(), -1) == 0) continue;
    const Bounds& bounds = profile.shapes.at(port.name);
    ranges.push_back({port.name, bounds.min, bounds.opt, public_bounds(bounds.max)});
  }
  return ranges;
}

std::vector<kiln::LayerTime> time_layers(HostRunner& runner) {
  constexpr size_t kRuns = 7;
  std::vector<std::vector<LayerTime>> runs(kRuns);
  for (auto& run : runs) run = runner.context().profile(runner.stream());

  std::vector<kiln::LayerTime> medians;
  for (size_t i = 0; i < runs.back().size(); ++i) {
    std::vector<float> times;
    for (const auto& run : runs) {
      // A model that branches on random numbers may run other layers each time.
      if (run.size() == runs.back().size()) times.push_back(run[i].milliseconds);
    }
    std::sort(times.begin(), times.end());
    medians.push_back({info_of(runs.back()[i].layer), times[times.size() / 2]});
  }
  return medians;
}

/// Runs until the background has nothing left to compile or time.
void settle(HostRunner& runner, Device& device) {
  constexpr int kRuns = 4;
  while (!device.is_host()) {
    for (int run = 0; run < kRuns; ++run) runner.enqueue();
    device.synchronize(runner.stream());
    if (!cuda::wait_for_tasks()) return;
  }
}

void check_options(const kiln::BenchmarkOptions& options) {
  if (options.runs < 1 || options.warmup < 0) {
    fail(Fault::invalid_argument,
         "a benchmark needs at least 1 run and 0 warm-up runs, but {} and {} are asked for",
         options.runs, options.warmup);
  }
  if (options.streams < 1) {
    fail(Fault::invalid_argument, "a benchmark needs at least 1 stream, not {}", options.streams);
  }
  for (const double ms : {options.warmup_ms, options.duration_ms}) {
    if (ms >= 0 && std::isfinite(ms)) continue;
    fail(Fault::invalid_argument, "a benchmark cannot run for {} ms", ms);
  }
}

/// A file that is no cache is an error, so that it is not overwritten.
void read_cache_file(const std::string& path, RuntimeCache& cache) {
  if (path.empty() || access(path.c_str(), F_OK) != 0) return;
  const Bytes bytes = read_file(path);
  if (bytes.size() > 0) naming(path, [&] { cache.merge(bytes.view()); });
}

}  // namespace
}  // namespace tk::api

namespace kiln {

using namespace tk::api;

Result<Description> describe(const Session& session) {
  return capture([&] {
    SessionState& state = SessionState::of(session);
    const tk::Engine& engine = *state.loaded.engine;
    Description description{.from_engine = !state.loaded.was_built,
                            .device_name = state.device_name,
                            .inputs = state.inputs,
                            .outputs = state.outputs,
                            .engine_bytes = engine.file().bytes.size(),
                            .weight_bytes = engine.weight_size()};
    if (engine.is_bounded()) description.activation_bytes = engine.arena_size();
    for (const tk::Profile& profile : engine.file().profiles) {
      description.profiles.push_back(ranges_of(profile, engine));
    }
    const std::lock_guard lock(state.turn);
    for (const tk::Layer& layer : state.runner.context().layers()) {
      description.layers.push_back(info_of(layer));
    }
    return description;
  });
}

Result<Description> describe(const Model& model, const Options& options) {
  const Result<Session> session = Session::open(model, options);
  return session ? describe(*session) : session.error();
}

Result<std::string> why_rows_mix(const Session& session) {
  return capture([&] {
    const tk::Graph& graph = *SessionState::of(session).loaded.engine->file().graph;
    return tk::analysis::why_rows_mix(graph).value_or("");
  });
}

Result<Benchmark> benchmark(const Session& session, const Tensors& inputs,
                            const BenchmarkOptions& options) {
  return capture([&] {
    check_options(options);
    SessionState& state = SessionState::of(session);
    const std::lock_guard lock(state.turn);
    HostRunner& runner = state.runner;
    tk::Device& device = state.loaded.engine->device();

    tk::RuntimeCache& cache = *state.context_options.programs.cache;
    read_cache_file(options.cache_file, cache);
    state.run(inputs);
    Benchmark result{.build_ms = state.loaded.build_ms,
                     .device_ms = state.loaded.device_ms,
                     .load_ms = state.loaded.load_ms,
                     .first_run_ms = state.first_run_ms.value_or(0)};

    Stopwatch watch;
    options.tune ? runner.tune() : settle(runner, device);
    result.tune_ms = watch.lap();
    if (!options.cache_file.empty()) tk::write_file(options.cache_file, cache.serialize());
    time_runs(state, inputs, options, result);
    result.outputs = runner.rerun_afresh();

    result.weight_bytes = device.weight_size();
    result.activation_bytes = runner.context().arena_size();
    result.io_bytes = runner.io_size();
    if (options.layers) result.layers = time_layers(runner);
    return result;
  });
}

}  // namespace kiln
