#include "trace.h"

#include <cmath>
#include <cstdint>

#include "files.h"
#include "json.h"
#include "text.h"

namespace cli {
namespace {

class Trace {
 public:
  explicit Trace(const std::string& process) { name("process_name", process); }

  void begin_track(const std::string& title) {
    ++track_;
    name("thread_name", title);
  }

  /// Starts where the one before it ended. `details` are members of a JSON object.
  void add_slice(const std::string& title, double ms, const std::string& details = "") {
    // In whole nanoseconds, since slices that overlap by a rounding error are dropped.
    const int64_t length = std::llround(ms * 1e6);
    events_.push_back(
        fmt::format(R"({{"ph":"X","pid":1,"tid":{},"name":{},"ts":{},"dur":{},"args":{{{}}}}})",
                    track_, json_string(title), microseconds(now_), microseconds(length), details));
    now_ += length;
  }

  std::string text() const {
    return "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n" + join(events_, ",\n") + "\n]}\n";
  }

 private:
  static std::string microseconds(int64_t ns) {
    return fmt::format("{}.{:03}", ns / 1000, ns % 1000);
  }

  void name(const char* kind, const std::string& text) {
    events_.push_back(
        fmt::format(R"({{"ph":"M","pid":1,"tid":{},"name":"{}","args":{{"name":{}}}}})", track_,
                    kind, json_string(text)));
  }

  std::vector<std::string> events_;
  int track_ = 1;  ///< Track 1 would be taken for the process's main thread.
  int64_t now_ = 0;
};

}  // namespace

void check_trace_file(const std::string& path, const std::string& model) {
  check_writable(path, {model});
}

std::string trace_of(const std::string& model, const std::string& device,
                     const kiln::Benchmark& result) {
  Trace trace(fmt::format("{} on {}", model, device));
  trace.begin_track("Start");
  for (const auto& [title, ms] : {std::pair{"build", result.build_ms},
                                  {"device", result.device_ms},
                                  {"load", result.load_ms},
                                  {"first run", result.first_run_ms},
                                  {"tune", result.tune_ms}}) {
    if (ms > 0) trace.add_slice(title, ms);
  }
  trace.begin_track("Runs");
  for (size_t i = 0; i < result.run_ms.size(); ++i) {
    trace.add_slice("run", result.run_ms[i], fmt::format(R"("number":{})", i));
  }
  trace.begin_track("Layers, timed one by one");
  for (const auto& [layer, ms] : result.layers) {
    trace.add_slice(layer.name, ms,
                    fmt::format(R"("tactic":{},"outputs":{},"nodes":{})", json_string(layer.tactic),
                                json_string(join(layer.outputs)), json_string(join(layer.nodes))));
  }
  return trace.text();
}

}  // namespace cli
