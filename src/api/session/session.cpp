#include "api/session/session.h"

#include "api/device_choice.h"
#include "api/engine_summary.h"
#include "api/failure.h"
#include "api/plugins/loading.h"
#include "api/session/options.h"
#include "api/session/stopwatch.h"
#include "api/session/tensor.h"
#include "api/session/weights.h"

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

kiln::Tensors zeroed_inputs(const kiln::SessionState& state,
                            const std::vector<kiln::NamedShape>& shapes) {
  kiln::Tensors zeros;
  for (const auto& [name, shape] : shapes) {
    const kiln::DataType type = state.inputs[input_named(*state.loaded.engine, name)].type;
    zeros.push_back({name, *kiln::Tensor::zeros(type, shape)});
  }
  for (const kiln::TensorInfo& input : state.inputs) {
    if (kiln::find(zeros, input.name)) continue;
    if (std::count(input.shape.begin(), input.shape.end(), -1) > 0) {
      fail(Fault::invalid_argument, "input '{}' has the dynamic shape {}, so it needs one given",
           input.name, input.dimensions);
    }
    zeros.push_back({input.name, *kiln::Tensor::zeros(input.type, input.shape)});
  }
  return zeros;
}

kiln::Result<kiln::Tensors> run_in_turn(kiln::SessionState& state, const kiln::Tensors& inputs) {
  return capture([&] {
    const std::lock_guard lock(state.turn);
    return state.run(inputs);
  });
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
      context_options(context_options_of(options)),
      runner(loaded.engine, context_options, choose_device(options.device).ordinal) {}

Tensors SessionState::run(const Tensors& given) {
  Stopwatch watch;
  runner.set_inputs(given);
  runner.enqueue();
  Tensors results = runner.read_outputs();
  if (!first_run_ms) first_run_ms = watch.lap();
  return results;
}

Result<Session> Session::open(const Model& model, const Options& options) {
  return capture([&] { return Session(std::make_shared<SessionState>(model, options)); });
}

const std::vector<TensorInfo>& Session::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Session::outputs() const { return state_->outputs; }
const std::string& Session::device_name() const { return state_->device_name; }
bool Session::on_gpu() const { return !state_->loaded.engine->device().is_host(); }

Result<Tensors> Session::run(const Tensors& inputs) const { return run_in_turn(*state_, inputs); }

std::future<Result<Tensors>> Session::run_async(Tensors inputs) const {
  const auto promise = std::make_shared<std::promise<Result<Tensors>>>();
  std::future<Result<Tensors>> future = promise->get_future();
  try {
    state_->queue.push([state = state_.get(), promise, inputs = std::move(inputs)] {
      promise->set_value(run_in_turn(*state, inputs));
    });
  } catch (...) {
    promise->set_value(current_error());
  }
  return future;
}

Status Session::tune(const Tensors& inputs) const {
  return capture([&] {
    const std::lock_guard lock(state_->turn);
    state_->runner.set_inputs(inputs);
    state_->runner.tune();
    return std::monostate();
  });
}

Result<Tensors> run_onnx(const Model& model, const Tensors& inputs, const Options& options) {
  return capture([&] { return SessionState(model, options).run(inputs); });
}

Result<Tensors> run_onnx_zeroed(const Model& model, const std::vector<NamedShape>& shapes,
                                const Options& options) {
  return capture([&] {
    SessionState state(model, options);
    return state.run(zeroed_inputs(state, shapes));
  });
}

}  // namespace kiln
