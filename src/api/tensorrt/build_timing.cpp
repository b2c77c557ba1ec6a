#include "api/tensorrt/build_timing.h"

#include "base/error.h"
#include "cuda/driver/gpu.h"
#include "runtime/context.h"
#include "runtime/runtime_cache.h"
#include "session/device_choice.h"

namespace tk::api {
namespace {

/// The CPU has no tactics to choose among.
bool runs_on_gpu(const Log& log) {
  const DeviceChoice choice = choose_device("");
  try {
    return choice.kind != DeviceChoice::Kind::cpu && cuda::open_gpu(choice.ordinal);
  } catch (const Error& error) {
    log(Severity::info, str("no tactic is timed: {}", error.what()));
    return false;
  }
}

void tune_at_usual_shapes(Context& context, int index) {
  const Engine& engine = context.engine();
  const Profile& profile = engine.file().profiles[index];
  context.select_profile(index);
  std::vector<Tensor> shape_inputs;
  for (int i = 0; i < engine.input_count(); ++i) {
    const Port& port = engine.ports()[i];
    const Ints& shape = profile.shapes.at(port.name).opt;
    context.set_input_shape(i, shape);
    const auto values = profile.values.find(port.name);
    if (values == profile.values.end()) continue;
    shape_inputs.push_back(Tensor::of_integers(port.type.dtype, shape, values->second.opt));
    context.set_address(i, shape_inputs.back().bytes().data());
  }
  context.tune();
}

/// Timing only adds speed, so an engine that cannot be timed is still built.
void tune(const Bytes& bytes, const LoadEngine& load, const ProgramOptions& options,
          const Log& log) {
  if (!runs_on_gpu(log)) return;
  try {
    Context context(load(bytes), {.arena = ArenaStrategy::on_demand, .programs = options});
    const std::vector<Profile>& profiles = context.engine().file().profiles;
    for (int i = 0; i < std::ssize(profiles); ++i) tune_at_usual_shapes(context, i);
  } catch (const Error& error) {
    log(Severity::warning, str("not every tactic was timed: {}", error.what()));
  }
}

}  // namespace

Bytes add_timed_tactics(Bytes engine, const TimingRequest& request, const LoadEngine& load,
                        const Log& log, const Progress& progress) {
  if (!request.cache) return engine;
  EngineFile file = read_engine(engine);
  RuntimeCache& cache = *request.cache;

  // On a copy, so that the caller's cache takes only what it asked for, and nothing from a failure.
  const auto working = std::make_shared<RuntimeCache>();
  working->merge(cache.serialize());
  const TacticChoices known = working->choices();
  tune(engine, load, {.cache = working, .progress = progress}, log);
  file.settings.tactics = working->choices();

  if (request.fails_on_miss && file.settings.tactics != known) {
    fail(Fault::invalid_argument,
         "kERROR_ON_TIMING_CACHE_MISS is set, and the timing cache lacks a tactic for some layer");
  }
  for (const auto& [key, choice] : file.settings.tactics) {
    const auto old = known.find(key);
    if (old == known.end() || old->second != choice) cache.insert(key, choice);
  }
  if (request.keeps_kernels) cache.merge(working->serialize());
  return file.settings.tactics.empty() ? engine : write_engine(std::move(file));
}

}  // namespace tk::api
