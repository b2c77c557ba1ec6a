#include "report.h"

#include <cmath>
#include <set>

#include "../files.h"
#include "../json.h"
#include "../latency.h"
#include "../npy.h"
#include "../tensor_files.h"
#include "log.h"

namespace cli::trtexec {
namespace {

using Run = kiln::RunTimes;

double latency_of(const Run& run) { return run.to_device_ms + run.compute_ms + run.to_host_ms; }

void print_averages(const std::vector<Run>& runs, size_t size) {
  constexpr size_t kLinesAtEachEnd = 200;
  log().info("=== Trace details ===\nTrace averages of {} runs:", size);
  const size_t lines = runs.size() / size;
  for (size_t line = 0; line < lines; ++line) {
    if (line == kLinesAtEachEnd && lines > 2 * kLinesAtEachEnd) {
      log().info("... Omitting {} lines", lines - 2 * kLinesAtEachEnd);
      line = lines - kLinesAtEachEnd;
    }
    const auto mean = [&](const auto& measure) {
      double sum = 0;
      for (size_t i = 0; i < size; ++i) sum += std::invoke(measure, runs[line * size + i]);
      return sum / static_cast<double>(size);
    };
    log().info(
        "Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)", size,
        mean(&Run::compute_ms), mean(latency_of), mean(&Run::enqueue_ms));
  }
}

void print_summary(const kiln::Benchmark& result, const std::vector<double>& percentiles) {
  const auto print = [&](const char* name, const std::function<double(const Run&)>& measure) {
    std::vector<double> values;
    for (const Run& run : result.trace) values.push_back(measure(run));
    const Latency times(std::move(values), result.wall_ms);
    std::string line =
        fmt::format("min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms",
                    times.percentile(0), times.percentile(100), times.mean(), times.percentile(50));
    for (const double percent : percentiles) {
      line += fmt::format(", percentile({:g}%) = {:g} ms", percent, times.percentile(percent));
    }
    log().info("{}: {}", name, line);
  };
  const Latency compute(result);
  log().info("=== Performance summary ===");
  // Patterns for this line do not expect an exponent.
  log().info("Throughput: {:.4f} qps", compute.runs_per_second());
  print("Latency", latency_of);
  print("Enqueue Time", &Run::enqueue_ms);
  print("H2D Latency", &Run::to_device_ms);
  print("GPU Compute Time", &Run::compute_ms);
  print("D2H Latency", &Run::to_host_ms);
  log().info("Total Host Walltime: {:g} s", result.wall_ms / 1000);
  log().info("Total GPU Compute Time: {:g} s",
             compute.mean() * static_cast<double>(result.run_ms.size()) / 1000);
}

void write_array(const std::string& path, const std::vector<std::string>& objects) {
  write_file(path, {"[\n  ", join(objects, ",\n  "), "\n]\n"});
}

std::string run_json(const Run& run) {
  const double computing = run.start_ms + run.to_device_ms;
  const double computed = computing + run.compute_ms;
  return fmt::format(
      R"({{"startEnqMs": {0}, "endEnqMs": {1}, "startH2dMs": {2}, "endH2dMs": {3}, )"
      R"("startComputeMs": {3}, "endComputeMs": {4}, "startD2hMs": {4}, "endD2hMs": {5}, )"
      R"("h2dMs": {6}, "computeMs": {7}, "d2hMs": {8}, "latencyMs": {9}}})",
      run.enqueue_start_ms, run.enqueue_start_ms + run.enqueue_ms, run.start_ms, computing,
      computed, computed + run.to_host_ms, run.to_device_ms, run.compute_ms, run.to_host_ms,
      latency_of(run));
}

/// Each layer's median stands for one run.
void report_layers(const std::vector<kiln::LayerTime>& layers, const Settings& settings) {
  double total = 0;
  for (const kiln::LayerTime& layer : layers) total += layer.ms;
  const auto row = [](const std::string& name, double ms, double percent) {
    return fmt::format("\n{0:11.2f}{0:13.4f}{0:13.4f}{1:10.1f}   {2}", ms, percent, name);
  };
  std::string table = "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer";
  std::vector<std::string> objects = {R"({"count": 1})"};
  for (const kiln::LayerTime& time : layers) {
    const std::string name =
        time.layer.nodes.empty() ? time.layer.name : join(time.layer.nodes, " + ");
    const double percent = total > 0 ? 100 * time.ms / total : 0;
    table += row(name, time.ms, percent);
    objects.push_back(fmt::format(
        R"({{"name": {0}, "timeMs": {1}, "averageMs": {1}, "medianMs": {1}, "percentage": {2}}})",
        json_string(name), time.ms, percent));
  }
  if (settings.dump_profile) {
    log().info("=== Profile (1 iterations ) ===\n{}{}", table, row("Total", total, 100));
  }
  if (!settings.export_profile.empty()) write_array(settings.export_profile, objects);
}

/// With enough digits to read each back. JSON has no NaN or infinity, so there they are strings.
std::string values_text(const kiln::Tensor& tensor, bool json) {
  std::string text;
  const auto add = [&](const std::string& value) {
    text.append(text.empty() ? "" : (json ? ", " : " ")).append(value);
  };
  if (tensor.type() == kiln::DataType::uint64) {
    for (const uint64_t value : tensor.values<uint64_t>().value()) add(std::to_string(value));
  } else if (!kiln::is_float(tensor.type())) {
    for (const int64_t value : tensor.values<int64_t>().value()) add(std::to_string(value));
  } else {
    const bool is_wide = tensor.type() == kiln::DataType::float64;
    for (const double value : tensor.values<double>().value()) {
      const std::string digits =
          is_wide ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
      add(json && !std::isfinite(value) ? json_string(digits) : digits);
    }
  }
  return text;
}

void report_outputs(const kiln::Tensors& outputs, const Settings& settings) {
  if (settings.dump_output) {
    log().info("Output Tensors:");
    for (const auto& [name, tensor] : outputs) {
      log().info("{}: ({})\n{}", name, shape_text(tensor.shape()), values_text(tensor, false));
    }
  }
  if (settings.export_output.empty()) return;
  std::vector<std::string> objects;
  for (const auto& [name, tensor] : outputs) {
    objects.push_back(fmt::format(R"({{"name": {}, "dimensions": "{}", "values": [{}]}})",
                                  json_string(name), shape_text(tensor.shape()),
                                  values_text(tensor, true)));
  }
  write_array(settings.export_output, objects);
}

std::string type_name(kiln::DataType type) {
  switch (type) {
    case kiln::DataType::float32: return "fp32";
    case kiln::DataType::float16: return "fp16";
    case kiln::DataType::bfloat16: return "bf16";
    case kiln::DataType::float8e4m3fn: return "fp8";
    default: return kiln::to_string(type);
  }
}

/// A name cannot lead out of the folder, nor two into one file.
std::string unique_stem(std::string name, std::set<std::string>& taken) {
  for (char& letter : name) {
    if (!std::isalnum(uint8_t(letter)) && letter != '.' && letter != '-') letter = '_';
  }
  while (!taken.insert(name).second) name += '_';
  return name;
}

/// As NAME.ROLE.DIMS.TYPE.raw.
void write_raw(const kiln::Tensors& tensors, const char* role) {
  std::set<std::string> stems;
  for (const auto& [name, tensor] : tensors) {
    const std::string stem = unique_stem(name, stems);
    std::vector<std::string> sizes;
    for (const int64_t size : tensor.shape()) sizes.push_back(std::to_string(size));
    const std::string path =
        join({stem, role, join(sizes, "."), type_name(tensor.type()), "raw"}, ".");
    log().info("Writing file for {} binding {} to {}", role, name, path);
    write_file(path, {bytes_of(tensor)});
  }
}

}  // namespace

void save_debug_tensors(const kiln::Tensors& tensors, const Settings& settings) {
  std::set<std::string> stems;
  for (const std::string& name : settings.debug_tensors) {
    const kiln::Tensor& tensor = std::ranges::find(tensors, name, &kiln::NamedTensor::name)->tensor;
    const auto file = std::ranges::find(settings.debug_files, name, &NamedValue::name);
    if (file != settings.debug_files.end()) write_file(file->value, {bytes_of(tensor)});
    const std::string stem = unique_stem(fmt::format("{:04}_{}", stems.size(), name), stems);
    for (const std::string& format : settings.debug_formats) {
      if (format == "raw") {
        write_file(stem + ".raw", {bytes_of(tensor)});
      } else {
        const kiln::Tensor stored = tensor.cast(npy_type(tensor.type())).value();
        write_file(stem + ".npy", {npy_header(stored), bytes_of(stored)});
      }
    }
  }
}

void report(const kiln::Tensors& inputs, const kiln::Benchmark& result, const Settings& settings) {
  log().info("Warmup completed {} queries over {:g} ms", result.warmup_runs, result.warmup_ms);
  log().info("Timing trace has {} queries over {:g} s", result.trace.size(), result.wall_ms / 1000);
  print_averages(result.trace, settings.average_runs);
  print_summary(result, settings.percentiles);
  if (!settings.export_times.empty()) {
    std::vector<std::string> objects;
    for (const Run& run : result.trace) objects.push_back(run_json(run));
    write_array(settings.export_times, objects);
  }
  report_layers(result.layers, settings);
  report_outputs(result.outputs, settings);
  if (settings.dump_raw) {
    write_raw(inputs, "input");
    write_raw(result.outputs, "output");
  }
}

}  // namespace cli::trtexec
