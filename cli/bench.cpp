#include "commands.h"
#include "files.h"
#include "json.h"
#include "latency.h"
#include "sample_inputs.h"
#include "shapes.h"
#include "tensor_files.h"
#include "terminal.h"
#include "text.h"
#include "trace.h"

namespace cli {
namespace {

std::string time_text(double ms) {
  if (ms >= 1000) return fmt::format("{:.2f} s", ms / 1000);
  return fmt::format("{:.{}f} ms", ms, ms >= 10 ? 1 : 3);
}

void print_layers(const std::vector<kiln::LayerTime>& layers) {
  double total_ms = 0;
  for (const auto& [layer, ms] : layers) total_ms += ms;
  Table rows;
  for (const auto& [layer, ms] : layers) {
    const double percent = total_ms > 0 ? 100 * ms / total_ms : 0;
    rows.push_back({fmt::format("{:9.1f} us {:5.1f}%", 1000 * ms, percent), layer.name,
                    join(layer.outputs), layer.tactic});
  }
  print_table(fmt::format("Layers ({}), {} one by one", layers.size(), time_text(total_ms)), rows);
}

void print_report(const kiln::Session& session, const kiln::Tensors& inputs,
                  const kiln::Benchmark& result, bool was_tuned) {
  Table input_rows;
  for (const auto& [name, tensor] : inputs) input_rows.push_back({name, type_text(tensor)});
  print_table("Inputs", input_rows);
  print_layers(result.layers);

  const Latency latency(result);
  const auto at = [&](double percent) { return time_text(latency.percentile(percent)); };
  print_table(
      fmt::format("{} runs on {}", result.run_ms.size(), session.device_name()),
      {{"Latency", fmt::format("{} median (min {}, p90 {}, p99 {}, max {})", at(50), at(0), at(90),
                               at(99), at(100))},
       {"Throughput", fmt::format("{:.1f} runs/s", latency.runs_per_second())},
       {"Memory", fmt::format("{} weights, {} activations, {} inputs and outputs",
                              size_text(result.weight_bytes), size_text(result.activation_bytes),
                              size_text(result.io_bytes))},
       {"First result", fmt::format("{} (build {}, device {}, load {}, first run {})",
                                    time_text(result.first_result_ms()), time_text(result.build_ms),
                                    time_text(result.device_ms), time_text(result.load_ms),
                                    time_text(result.first_run_ms))},
       {"Tuning",
        time_text(result.tune_ms) + (was_tuned ? ", on request" : ", in the background")}});
}

}  // namespace

void bench(const Request& request) {
  const bool to_trace = !request.trace_file.empty();
  if (to_trace) check_trace_file(request.trace_file, request.model);
  std::vector<kiln::NamedShape> shapes;
  for (const std::string& argument : request.shapes) shapes.push_back(parse_shape(argument));
  const kiln::Session session = kiln::Session::open(request.model, request.options).value();
  const kiln::Tensors inputs =
      with_sample_inputs(read_inputs(request.inputs, session.inputs()), shapes, session);
  const bool to_files = !request.output_folder.empty();
  if (to_files) create_folder(request.output_folder);

  show_progress("timing", 0, 1);
  kiln::BenchmarkOptions options = request.benchmark;
  options.layers |= to_trace;
  const kiln::Benchmark result = kiln::benchmark(session, inputs, options).value();
  if (to_trace) {
    write_file(request.trace_file, {trace_of(request.model, session.device_name(), result)});
  }
  if (to_files) write_outputs(result.outputs, request.output_folder, request.output_format);

  clear_progress();
  if (request.json) {
    fmt::print("{}\n", to_json(session, inputs, result));
  } else {
    print_report(session, inputs, result, options.tune);
  }
}

}  // namespace cli
