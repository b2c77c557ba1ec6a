#include "kiln/enqueue.h"

#include "boundary/failure.h"
#include "session/session.h"

namespace kiln {
namespace {

template <class Work>
auto with_inputs(const Session& session, const std::vector<InputView>& inputs,
                 std::optional<void*> stream, const RunLimits& limits, const Work& work) {
  return tk::api::capture([&] {
    SessionState& state = SessionState::of(session);
    tk::api::HostRunner& runner = state.runner_for(inputs);
    const tk::api::LimitedTurn turn(state.turn, runner.context(), limits);
    runner.set_inputs(inputs, stream);
    return work(runner);
  });
}

}  // namespace

std::optional<int> gpu_of(const Session& session) { return SessionState::of(session).runner.gpu(); }

Status enqueue(const Session& session, const std::vector<InputView>& inputs,
               const OutputMemory& outputs, void* stream) {
  return enqueue(session, inputs, outputs, stream, {});
}

Status enqueue(const Session& session, const std::vector<InputView>& inputs,
               const OutputMemory& outputs, void* stream, const RunLimits& limits) {
  return with_inputs(session, inputs, stream, limits, [&](tk::api::HostRunner& runner) {
    runner.enqueue_into(outputs);
    return std::monostate();
  });
}

Status synchronize(const Session& session) {
  return tk::api::capture([&] {
    SessionState& state = SessionState::of(session);
    const std::lock_guard lock(state.turn);
    state.runner.synchronize();
    for (auto& [names, runner] : state.further_runners) runner.synchronize();
    return std::monostate();
  });
}

Result<Tensors> run(const Session& session, const std::vector<InputView>& inputs,
                    std::optional<void*> stream) {
  return run(session, inputs, stream, {});
}

Result<Tensors> run(const Session& session, const std::vector<InputView>& inputs,
                    std::optional<void*> stream, const RunLimits& limits) {
  return with_inputs(session, inputs, stream, limits,
                     [](tk::api::HostRunner& runner) { return runner.run(); });
}

Status run_into(const Session& session, const std::vector<InputView>& inputs,
                const OutputMemory& outputs) {
  return with_inputs(session, inputs, std::nullopt, {}, [&](tk::api::HostRunner& runner) {
    runner.run_into(outputs);
    return std::monostate();
  });
}

Status tune(const Session& session, const std::vector<InputView>& inputs,
            std::optional<void*> stream) {
  return tune(session, inputs, stream, {});
}

Status tune(const Session& session, const std::vector<InputView>& inputs,
            std::optional<void*> stream, const RunLimits& limits) {
  return with_inputs(session, inputs, stream, limits, [](tk::api::HostRunner& runner) {
    runner.tune();
    return std::monostate();
  });
}

}  // namespace kiln
