#include "session/session.h"

#include <unistd.h>

#include "boundary/failure.h"
#include "session/options.h"

namespace tk::api {
namespace {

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

kiln::Result<kiln::Tensors> run_in_turn(kiln::SessionState& state, const kiln::Tensors& inputs,
                                        const kiln::RunLimits& limits = {}) {
  return capture([&] {
    HostRunner& runner = state.runner_for(inputs);
    const LimitedTurn turn(state.turn, runner.context(), limits);
    return state.run(inputs, runner);
  });
}

}  // namespace
}  // namespace tk::api

namespace kiln {

using namespace tk::api;

Result<Session> Session::open(const Model& model, const Options& options) {
  return capture([&] { return SessionState::open(source_of(model), options); });
}

const std::vector<TensorInfo>& Session::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Session::optional_inputs() const {
  return state_->loaded.optional_inputs.infos;
}
const std::vector<TensorInfo>& Session::outputs() const { return state_->outputs; }
const std::string& Session::device_name() const { return state_->device_name; }
bool Session::on_gpu() const { return !state_->loaded.engine->device().is_host(); }

Result<Tensors> Session::run(const Tensors& inputs) const { return run(inputs, {}); }

Result<Tensors> Session::run(const Tensors& inputs, const RunLimits& limits) const {
  return run_in_turn(*state_, inputs, limits);
}

void Session::cancel() const { state_->turn.cancel(); }

std::future<Result<Tensors>> Session::run_async(Tensors inputs) const {
  const auto promise = std::make_shared<std::promise<Result<Tensors>>>();
  std::future<Result<Tensors>> future = promise->get_future();
  if (getpid() != state_->process) {
    promise->set_value(run(inputs));
    return future;
  }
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
    const RunLimits none;
    HostRunner& runner = state_->runner_for(inputs);
    const LimitedTurn turn(state_->turn, runner.context(), none);
    runner.set_inputs(inputs);
    runner.tune();
    return std::monostate();
  });
}

Result<Tensors> run_onnx(const Model& model, const Tensors& inputs, const Options& options) {
  return capture([&] {
    SessionState state(source_of(model), options);
    return state.run(inputs, state.runner_for(inputs));
  });
}

Result<Tensors> run_onnx_zeroed(const Model& model, const std::vector<NamedShape>& shapes,
                                const Options& options) {
  return capture([&] {
    SessionState state(source_of(model), options);
    return state.run(zeroed_inputs(state, shapes));
  });
}

}  // namespace kiln
