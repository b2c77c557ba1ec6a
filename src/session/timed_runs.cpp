#include "session/timed_runs.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>
#include <list>

namespace tk::api {
namespace {

using Clock = std::chrono::steady_clock;
using Trace = std::vector<kiln::RunTimes>;

double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Warming up, or the runs that count.
class Phase {
 public:
  Phase(Device& device, const kiln::Tensors* transferred, int runs, double ms)
      : device_(device), transferred_(transferred), runs_(runs), ms_(ms) {}

  /// The runs of all streams, by their start.
  Trace run(const std::vector<HostRunner*>& runners) const {
    std::vector<std::future<Trace>> others;
    for (size_t i = 1; i < runners.size(); ++i) {
      others.push_back(std::async(std::launch::async, [&, i] { return run_one(*runners[i]); }));
    }
    Trace trace = run_one(*runners[0]);
    for (std::future<Trace>& other : others) {
      const Trace more = other.get();
      trace.insert(trace.end(), more.begin(), more.end());
    }
    if (!others.empty()) std::ranges::sort(trace, {}, &kiln::RunTimes::start_ms);
    return trace;
  }

  double elapsed_ms() const { return ms_since(start_); }

 private:
  Trace run_one(HostRunner& runner) const {
    Trace trace;
    while (const int count = next_batch(std::ssize(trace))) time_batch(runner, count, trace);
    return trace;
  }

  /// The device idles between batches, so they are large, but never overshoot the time by much.
  int next_batch(int64_t done) const {
    constexpr int64_t kLargest = 1024;
    if (done < runs_) return static_cast<int>(std::min(runs_ - done, kLargest));
    const double elapsed = elapsed_ms();
    if (elapsed >= ms_) return 0;
    if (done == 0) return 1;
    const double wanted = std::ceil((ms_ - elapsed) / elapsed * static_cast<double>(done));
    return static_cast<int>(std::min(wanted, static_cast<double>(std::min(2 * done, kLargest))));
  }

  void time_batch(HostRunner& runner, int count, Trace& trace) const {
    const int steps = transferred_ ? 3 : 1;
    const size_t first = trace.size();
    trace.resize(first + count);
    int call = 0;
    double now = 0;
    const auto step = [&] {
      if (call == 0) now = elapsed_ms();
      kiln::RunTimes& run = trace[first + call / steps];
      const int which = transferred_ ? call % steps : 1;
      ++call;
      if (which == 0) return runner.set_inputs(*transferred_);
      if (which == 2) return static_cast<void>(runner.read_outputs());
      run.enqueue_start_ms = elapsed_ms();
      runner.enqueue();
      run.enqueue_ms = elapsed_ms() - run.enqueue_start_ms;
    };
    const std::vector<float> times = device_.time(count * steps, step, runner.stream());

    auto time = times.begin();
    for (kiln::RunTimes& run : std::span(trace).subspan(first)) {
      run.start_ms = now;
      if (transferred_) run.to_device_ms = *time++;
      run.compute_ms = *time++;
      if (transferred_) run.to_host_ms = *time++;
      now += run.to_device_ms + run.compute_ms + run.to_host_ms;
    }
  }

  Device& device_;
  const kiln::Tensors* transferred_;  ///< The inputs, if each run copies them.
  int64_t runs_;
  double ms_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace

void time_runs(kiln::SessionState& session, const kiln::Tensors& inputs,
               const kiln::BenchmarkOptions& options, kiln::Benchmark& result) {
  std::list<HostRunner> others;
  std::vector<HostRunner*> runners = {&session.runner};
  while (std::ssize(runners) < options.streams) {
    HostRunner& runner = others.emplace_back(session.loaded.engine, session.context_options);
    runner.set_inputs(inputs);
    if (options.tune) runner.tune();  // It finds the first one's choices in the cache.
    runner.enqueue();
    runner.read_outputs();
    runners.push_back(&runner);
  }

  Device& device = session.loaded.engine->device();
  const kiln::Tensors* const transferred =
      options.transfers && !device.is_host() ? &inputs : nullptr;
  const Phase warmup(device, transferred, options.warmup, options.warmup_ms);
  result.warmup_runs = std::ssize(warmup.run(runners));
  result.warmup_ms = warmup.elapsed_ms();

  const Phase timed(device, transferred, options.runs, options.duration_ms);
  result.trace = timed.run(runners);
  result.wall_ms = timed.elapsed_ms();
  for (const kiln::RunTimes& run : result.trace) {
    result.run_ms.push_back(static_cast<float>(run.compute_ms));
  }
}

}  // namespace tk::api
