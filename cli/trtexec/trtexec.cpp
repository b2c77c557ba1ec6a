#include "trtexec.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "../files.h"
#include "../sample_inputs.h"
#include "../shapes.h"
#include "../tensor_files.h"
#include "accuracy.h"
#include "engine.h"
#include "log.h"
#include "report.h"
#include "values.h"

namespace cli::trtexec {
namespace {

using Severity = nvinfer1::ILogger::Severity;

const kiln::TensorInfo& input_named(const kiln::Session& session, const std::string& name,
                                    const char* flag) {
  std::vector<std::string> names;
  for (const kiln::TensorInfo& input : session.inputs()) {
    if (input.name == name) return input;
    names.push_back("'" + input.name + "'");
  }
  fail("{}: the model has no input '{}'; it has {}", flag, name, join(names));
}

/// A .npy or .pb tensor, or else the elements with nothing around them.
kiln::Tensor read_tensor(const std::string& path, const kiln::TensorInfo& port,
                         const kiln::Shape& shape, const char* flag) {
  if (path.ends_with(".npy") || path.ends_with(".pb")) {
    return read_inputs({port.name + "=" + path}, {port})[0].tensor;
  }
  if (std::count(shape.begin(), shape.end(), -1) > 0) {
    fail("{}: '{}' is {}, so it needs --shapes", flag, port.name, type_text(port));
  }
  const std::string bytes = read_file(path);
  kiln::Result<kiln::Tensor> tensor =
      kiln::Tensor::copy(port.type, shape, bytes.data(), bytes.size());
  if (!tensor) fail("{}: '{}' for '{}': {}", flag, path, port.name, tensor.error().message());
  return *tensor;
}

kiln::Tensor shape_values(const kiln::TensorInfo& input, const std::vector<int64_t>& values) {
  const kiln::Shape shape = input.shape.empty() ? kiln::Shape{} : kiln::Shape{std::ssize(values)};
  return kiln::Tensor(shape, values).cast(input.type).value();
}

kiln::Tensors make_inputs(const kiln::Session& session, const std::vector<InputDefaults>& defaults,
                          const std::vector<NamedValue>& files, const Settings& settings) {
  std::vector<std::string> names(defaults.size());
  std::ranges::transform(defaults, names.begin(), &InputDefaults::name);
  const std::vector<kiln::NamedShape> asked_shapes = expanded(settings.shapes, names);
  for (const auto& [name, shape] : asked_shapes) input_named(session, name, "--shapes");
  for (const auto& [name, path] : files) input_named(session, name, "--loadInputs");

  kiln::Tensors given;
  std::vector<kiln::NamedShape> shapes;
  for (const InputDefaults& fallback : defaults) {
    const std::string& name = fallback.name;
    const kiln::TensorInfo& input = input_named(session, name, "the engine");
    const kiln::Shape* const asked = find_shape(asked_shapes, name);
    const bool asks_shape = asked && !fallback.decides_shapes;
    const kiln::Shape& shape = asks_shape ? *asked : fallback.usual;
    const auto file = std::ranges::find(files, name, &NamedValue::name);
    if (file != files.end()) {
      given.push_back({name, read_tensor(file->value, input, shape, "--loadInputs")});
      if (asks_shape) shapes.push_back({name, shape});
    } else if (fallback.decides_shapes && (asked || !fallback.usual_values.empty())) {
      given.push_back({name, shape_values(input, asked ? *asked : fallback.usual_values)});
    } else if (asks_shape ||
               (settings.profile > 0 && std::count(shape.begin(), shape.end(), -1) == 0)) {
      shapes.push_back({name, shape});
    }
  }
  return with_sample_inputs(std::move(given), shapes, session, {"--shapes", "=", ":"});
}

/// Fails if an output is further from its reference than the threshold.
void check_accuracy(const kiln::Session& session, const std::vector<InputDefaults>& defaults,
                    const Settings& settings) {
  std::vector<std::string> misses;
  for (const auto& [number, pair] : settings.pairs) {
    if (pair.outputs.empty()) continue;
    const kiln::Tensors outputs =
        session.run(make_inputs(session, defaults, pair.inputs, settings)).value();
    for (const auto& [name, path] : pair.outputs) {
      const auto port = std::ranges::find(session.outputs(), name, &kiln::TensorInfo::name);
      if (port == session.outputs().end())
        fail("--loadRefOutputs: the model has no output '{}'", name);
      const kiln::Tensor& actual = outputs[port - session.outputs().begin()].tensor;
      const kiln::Tensor expected = read_tensor(path, *port, actual.shape(), "--loadRefOutputs");
      if (expected.shape() != actual.shape()) {
        fail("--loadRefOutputs: '{}' is {}, but '{}' is {}", path, type_text(expected), name,
             type_text(actual));
      }
      const double loss = accuracy_loss(actual, expected, settings.accuracy);
      log().info("Accuracy loss for tensor {} of pair {}: {:g}", name, number, loss);
      if (!(loss <= *settings.accuracy.threshold))
        misses.push_back(fmt::format("'{}' of pair {}", name, number));
    }
  }
  if (misses.empty()) return;
  fail("Accuracy validation failed: the loss is above --accuracyThreshold={:g} for {}",
       *settings.accuracy.threshold, join(misses));
}

kiln::Session open_session(const Plan& plan, const Settings& settings) {
  kiln::Options options = settings.session;
  options.log = [](kiln::Severity severity, const std::string& text) {
    constexpr std::array kLevels = {Severity::kERROR, Severity::kWARNING, Severity::kINFO,
                                    Severity::kVERBOSE};
    log().write(kLevels[static_cast<size_t>(severity)], text);
  };
  return kiln::Session::open({plan.bytes.data(), plan.bytes.size()}, options).value();
}

void save_debugged(kiln::Tensors inputs, const Settings& settings) {
  const Plan plan = build_debugging_plan(settings);
  kiln::Tensors tensors = open_session(plan, settings).run(inputs).value();
  for (kiln::NamedTensor& input : inputs) tensors.push_back(std::move(input));
  save_debug_tensors(tensors, settings);
}

void infer(const Plan& plan, const std::vector<InputDefaults>& defaults, const Settings& settings) {
  const kiln::Session session = open_session(plan, settings);
  log().info("Selected Device: {}", session.device_name());
  if (const kiln::WeightStreaming weights = session.weight_streaming();
      weights.streamable_bytes > 0) {
    log().info("Weight streaming budget: {} of {} bytes", weights.budget_bytes,
               weights.streamable_bytes);
  }
  const ReferencePair timed =
      settings.pairs.empty() ? ReferencePair() : settings.pairs.begin()->second;
  const kiln::Tensors inputs = make_inputs(session, defaults, timed.inputs, settings);
  for (const auto& [name, tensor] : inputs) {
    log().info("Input binding for {} with dimensions {} is created.", name,
               shape_text(tensor.shape()));
  }
  log().info("Starting inference");
  std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(settings.sleep_ms));
  const kiln::Benchmark result = kiln::benchmark(session, inputs, settings.benchmark).value();
  for (const auto& [name, tensor] : result.outputs) {
    log().info("Output binding for {} with dimensions {} is created.", name,
               shape_text(tensor.shape()));
  }
  report(inputs, result, settings);
  if (!settings.debug_files.empty() || !settings.debug_formats.empty())
    save_debugged(inputs, settings);
  check_accuracy(session, defaults, settings);
}

void carry_out(const Settings& settings) {
  log().verbose = settings.verbose;
  log().info("Tensorkiln version: {}", kiln::version());
  for (const std::string& note : settings.notes) log().info("{}", note);
  if (settings.stops_at_once) return;
  // TensorRT's API has no other way to name a device.
  if (!settings.device.empty()) setenv("KILN_DEVICE", settings.device.c_str(), 1);
  load_plugins(settings);
  Plan plan = obtain_plan(settings);
  if (settings.only_version) return report_version(plan, settings);
  if (settings.time_deserialize) return time_deserialization(plan, settings);
  const std::vector<InputDefaults> defaults = prepare_engine(plan, settings);
  if (settings.skip_inference) {
    log().info("Skipped inference phase since --skipInference is added.");
  } else {
    infer(plan, defaults, settings);
  }
}

}  // namespace

void Log::write(Severity severity, std::string_view text) const {
  if (severity == Severity::kVERBOSE && !verbose) return;
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &parts));
  std::string lines;
  for (const std::string_view line : split(text, "\n")) {
    lines += fmt::format("[{}] [{}] {}\n", stamp.data(), "FEWIV"[int(severity)], printable(line));
  }
  std::FILE* const stream = severity <= Severity::kWARNING ? stderr : stdout;
  std::fputs(lines.c_str(), stream);
  std::fflush(stream);
}

Log& log() {
  static Log& the_log = *new Log;
  return the_log;
}

int run(const std::vector<std::string>& arguments) {
  const auto announce = [&](const char* state) {
    fmt::print("&&&& {} TensorRT.trtexec [TensorRT v{}] [b{}] # trtexec {}\n", state,
               getInferLibVersion(), getInferLibBuildVersion(), printable(join(arguments, " ")));
    std::fflush(stdout);
  };
  announce("RUNNING");
  try {
    const Settings settings = parse_flags(arguments);
    if (settings.help) {
      fmt::print("{}", help_text());
      return 0;
    }
    carry_out(settings);
    announce("PASSED");
    return std::ferror(stdout) ? 1 : 0;
  } catch (const std::bad_alloc&) {
    log().write(Severity::kERROR, "out of memory");
  } catch (const std::exception& error) {
    log().write(Severity::kERROR, error.what());
  }
  announce("FAILED");
  return 1;
}

}  // namespace cli::trtexec
