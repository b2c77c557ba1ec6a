#include "session/session.h"

#include <unistd.h>

#include "boundary/failure.h"
#include "boundary/tensor.h"
#include "plugins/loading.h"
#include "session/device_choice.h"
#include "session/engine_summary.h"
#include "session/options.h"
#include "session/stopwatch.h"
#include "session/weight_budget.h"

namespace tk::api {
namespace {

EngineFile read_built_engine(ModelSource& source, const kiln::Options& options) {
  return naming(source.path(), [&] {
    EngineFile file = read_engine(source.own().bytes());
    if (options.fp16 || options.bf16 || !options.shapes.empty()) {
      fail(Fault::invalid_argument,
           "this is a built engine, whose precision and shape ranges are fixed; give {} when "
           "building it from the ONNX model",
           options.fp16 ? "fp16" : (options.bf16 ? "bf16" : "the ranges"));
    }
    // A session's tensors are row-major, whatever formats a TensorRT program would pass.
    file.formats.clear();
    file.shape_outputs.clear();
    if ((options.refit && !file.refit) || (options.strip && !file.settings.strip)) {
      fail(Fault::invalid_argument,
           "this is a built engine; give {} when building it from the ONNX model",
           options.refit && !file.refit ? "refit" : "strip");
    }
    if (options.weight_streaming || !options.weight_budget.empty())
      file.settings.weight_streaming = true;
    return file;
  });
}

LoadedEngine load(const kiln::Model& model, const kiln::Options& options) {
  const DeviceChoice choice = choose_device(options.device);
  const DeviceOptions wanted = device_options_of(options);
  const BuildConfig config = build_config_of(options);
  LoadedEngine loaded{.options = wanted};
  Stopwatch watch;

  ModelSource source = source_of(model);
  loaded.was_built = !source.is_engine();
  Network network;
  EngineFile file{.settings = config.settings};
  if (loaded.was_built) {
    source.read_into(network);
    loaded.build_ms = watch.lap();
  } else {
    file = read_built_engine(source, options);
    loaded.load_ms = watch.lap();
  }

  // After reading and before building, so that neither a bad file nor a missing GPU is found late.
  auto device = open_device(choice, device_options(file.settings, wanted), Buffers::ours);
  loaded.device_ms = watch.lap();

  if (loaded.was_built) {
    const Bytes built = build_engine(std::exchange(network, {}), config);
    loaded.build_ms += watch.lap();
    file = read_engine(built);
  }
  loaded.engine = load_engine(std::move(file), std::move(device),
                              {choice.ordinal, loaded.was_built || options.allow_host_code});
  if (!options.weight_budget.empty()) apply_weight_budget(*loaded.engine, options.weight_budget);
  loaded.load_ms += watch.lap();
  return loaded;
}

ContextOptions with_log(ContextOptions options, Log log) {
  options.log = std::move(log);
  return options;
}

std::vector<kiln::TensorInfo> infos_of(const Engine& engine, bool inputs) {
  std::vector<kiln::TensorInfo> infos;
  for (const Port& port : engine.ports()) {
    if (port.is_input != inputs) continue;
    kiln::TensorInfo info{port.name, to_public(port.type.dtype), static_sizes(port.type.shape)};
    for (const Dim& dim : port.type.shape) info.dimensions.push_back(to_string(dim));
    infos.push_back(std::move(info));
  }
  return infos;
}

}  // namespace
}  // namespace tk::api

namespace kiln {

using namespace tk::api;

SessionState::SessionState(const Model& model, const Options& options)
    : options(options),
      loaded(load(model, options)),
      inputs(infos_of(*loaded.engine, true)),
      outputs(infos_of(*loaded.engine, false)),
      device_name(loaded.engine->device().name()),
      context_options(with_log(context_options_of(options), loaded.options.log)),
      runner(loaded.engine, context_options, choose_device(options.device).ordinal),
      process(getpid()) {}

Tensors SessionState::run(const Tensors& given) {
  Stopwatch watch;
  runner.set_inputs(given);
  Tensors results = runner.run();
  if (!first_run_ms) first_run_ms = watch.lap();
  return results;
}

}  // namespace kiln
