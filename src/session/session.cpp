#include "session/session.h"

#include <unistd.h>

#include "boundary/failure.h"
#include "boundary/tensor.h"
#include "network/onnx/optional_inputs.h"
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
    if (options.fp16 || options.bf16 || options.int4 || !options.shapes.empty()) {
      fail(Fault::invalid_argument,
           "this is a built engine, whose precision and shape ranges are fixed; give {} when "
           "building it from the ONNX model",
           options.fp16   ? "fp16"
           : options.bf16 ? "bf16"
           : options.int4 ? "int4"
                          : "the ranges");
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

kiln::TensorInfo info_of(const std::string& name, const Type& type) {
  kiln::TensorInfo info{name, to_public(type.dtype), static_sizes(type.shape)};
  for (const Dim& dim : type.shape) info.dimensions.push_back(to_string(dim));
  return info;
}

/// A refittable session has none, since a second engine would miss its refits.
OptionalInputs optional_inputs_of(const ModelSource& source, const Network& network,
                                  const kiln::Options& options) {
  OptionalInputs found = {.path = source.path()};
  if (options.refit || options.strip) return found;
  for (const NetworkTensor& input : optional_inputs(source.bytes(), network)) {
    const auto tensor = std::ranges::find(network.tensors(), input.name, &NetworkTensor::name);
    if (tensor == network.tensors().end() || !tensor->weights) continue;
    const Ints& sizes = tensor->weights->shape();
    found.infos.push_back(
        info_of(input.name, {tensor->weights->dtype(), {sizes.begin(), sizes.end()}}));
  }
  if (found.infos.empty()) return found;
  const std::string_view bytes = source.bytes().view();
  found.checksum = digest(bytes);
  if (!source.is_file()) found.bytes = Bytes::copy(bytes.data(), bytes.size());
  return found;
}

/// `required` names the optional inputs that the engine is to take.
LoadedEngine load(ModelSource source, const kiln::Options& options,
                  const InputNames& required = {}) {
  const DeviceChoice choice = choose_device(options.device);
  const DeviceOptions wanted = device_options_of(options);
  const BuildConfig config = build_config_of(options);
  LoadedEngine loaded{.options = wanted};
  Stopwatch watch;

  loaded.was_built = !source.is_engine();
  Network network;
  EngineFile file{.settings = config.settings};
  if (loaded.was_built) {
    source.read_into(network);
    loaded.optional_inputs = optional_inputs_of(source, network, options);
    for (const NetworkTensor& input : optional_inputs(source.bytes(), network)) {
      if (required.contains(input.name)) make_required(input, network);
    }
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
    if (port.is_input == inputs) infos.push_back(info_of(port.name, port.type));
  }
  return infos;
}

}  // namespace
}  // namespace tk::api

namespace kiln {

using namespace tk::api;

SessionState::SessionState(ModelSource source, const Options& options)
    : options(options),
      loaded(load(std::move(source), options)),
      inputs(infos_of(*loaded.engine, true)),
      outputs(infos_of(*loaded.engine, false)),
      device_name(loaded.engine->device().name()),
      context_options(with_log(context_options_of(options), loaded.options.log)),
      runner(loaded.engine, context_options, choose_device(options.device).ordinal),
      process(getpid()) {}

Session SessionState::open(ModelSource source, const Options& options) {
  return Session(std::make_shared<SessionState>(std::move(source), options));
}

HostRunner& SessionState::runner_taking(const InputNames& names) {
  const std::lock_guard lock(turn);
  if (const auto found = further_runners.find(names); found != further_runners.end())
    return found->second;
  const auto& [all, path, bytes, checksum] = loaded.optional_inputs;
  const ModelSource source =
      bytes ? ModelSource(bytes->data(), bytes->size(), path) : ModelSource(path);
  if (tk::digest(source.bytes().view()) != checksum) {
    tk::fail(tk::Fault::io,
             "giving '{}' builds the model again, but '{}' has changed; open it anew",
             *names.begin(), path);
  }
  return further_runners
      .try_emplace(names, load(source, options, names).engine, context_options,
                   choose_device(options.device).ordinal)
      .first->second;
}

Tensors SessionState::run(const Tensors& given, HostRunner& with) {
  Stopwatch watch;
  with.set_inputs(given);
  Tensors results = with.run();
  if (!first_run_ms) first_run_ms = watch.lap();
  return results;
}

}  // namespace kiln
