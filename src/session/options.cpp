#include "session/options.h"

#include <cstdio>

#include "boundary/failure.h"
#include "plugins/loading.h"
#include "runtime/runtime_cache.h"

namespace tk::api {
namespace {

kiln::Severity to_public(Severity severity) {
  switch (severity) {
    case Severity::error: return kiln::Severity::error;
    case Severity::warning: return kiln::Severity::warning;
    case Severity::info: return kiln::Severity::info;
    case Severity::verbose: break;
  }
  return kiln::Severity::verbose;
}

void log_to_standard_error(Severity severity, const std::string& message) {
  if (severity > Severity::warning) return;
  const char* const label = severity == Severity::error ? "error" : "warning";
  std::fprintf(stderr, "tensorkiln: %s: %s\n", label, message.c_str());
}

Log log_of(const kiln::Options& options) {
  if (!options.log) return Log(log_to_standard_error);
  return Log([log = options.log](Severity severity, const std::string& message) {
    log(to_public(severity), message);
  });
}

Progress progress_of(const kiln::Options& options) {
  if (!options.progress) return {};
  return [report = options.progress](const std::string& phase, int done, int total) {
    if (!report(phase, done, total)) throw Cancelled();
  };
}

Profile profile_of(const std::vector<kiln::ShapeRange>& ranges) {
  Profile profile;
  for (const kiln::ShapeRange& range : ranges) {
    Bounds bounds{range.min, range.opt, range.max};
    std::replace(bounds.max.begin(), bounds.max.end(), int64_t{-1}, Range::kUnbounded);
    if (!profile.shapes.emplace(range.name, std::move(bounds)).second) {
      fail(Fault::invalid_argument, "input '{}' is given two shape ranges", range.name);
    }
  }
  return profile;
}

}  // namespace

ModelSource source_of(const kiln::Model& model) {
  if (!model.data && model.size == 0) return ModelSource(model.path);
  return {model.data, model.size, model.path};
}

BuildConfig build_config_of(const kiln::Options& options) {
  if (options.fp16 && options.bf16) {
    fail(Fault::invalid_argument, "fp16 and bf16 are both asked for; choose one");
  }
  if (options.int4 && (options.refit || options.strip)) {
    fail(Fault::invalid_argument,
         "int4 cannot go with {}, since a refit does not quantize; leave one out, or quantize the "
         "ONNX model first",
         options.refit ? "refit" : "strip");
  }
  BuildConfig config;
  config.int4 = options.int4;
  if (options.fp16) config.settings.precision = DType::f16;
  if (options.bf16) config.settings.precision = DType::bf16;
  config.settings.tf32 = options.tf32;
  config.settings.cublas = options.cublas;
  config.settings.cudnn = options.cudnn;
  if (options.strip) config.settings.refit = RefitMode::identical;
  if (options.refit) config.settings.refit = RefitMode::all;
  config.settings.strip = options.strip;
  config.settings.weight_streaming = options.weight_streaming || !options.weight_budget.empty();
  config.profiles = {profile_of(options.shapes)};
  config.libraries = read_libraries(options.embedded_plugins);
  config.log = log_of(options);
  config.progress = progress_of(options);
  return config;
}

DeviceOptions device_options_of(const kiln::Options& options) {
  if (options.threads < 0) {
    fail(Fault::invalid_argument, "the number of threads is {}, but cannot be negative",
         options.threads);
  }
  DeviceOptions device;
  device.log = log_of(options);
  device.threads = options.threads;
  device.tf32 = options.tf32;
  device.cublas = options.cublas;
  device.cudnn = options.cudnn;
  return device;
}

ContextOptions context_options_of(const kiln::Options& options) {
  const std::string folder = options.cache_folder.value_or(default_cache_folder());
  ContextOptions context;
  context.arena = ArenaStrategy::on_demand;
  context.programs.cuda_graphs = options.cuda_graphs;
  context.programs.cache = std::make_shared<RuntimeCache>(folder);
  context.programs.progress = progress_of(options);
  return context;
}

}  // namespace tk::api
