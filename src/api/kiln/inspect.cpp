#include "kiln/inspect.h"

#include <algorithm>
#include <map>

#include "boundary/failure.h"
#include "boundary/tensor.h"
#include "session/dataflow.h"
#include "session/device_choice.h"
#include "session/device_rates.h"
#include "session/engine_summary.h"
#include "session/options.h"
#include "session/session.h"

namespace tk::api {
namespace {

kiln::InspectedLayer entry_for(const Layer& layer) {
  kiln::InspectedLayer entry{.layer = info_of(layer), .on_host = layer.stage < 0};
  for (const std::string& name : entry.layer.nodes) {
    const auto source = std::ranges::find_if(layer.origin, [&](const auto& candidate) {
      return (candidate->name.empty() ? candidate->op_type : candidate->name) == name;
    });
    entry.operators.push_back((*source)->op_type);
  }
  return entry;
}

/// A pass gives only the layers that ran, so they are found by stage and position in it.
void add_times(const std::vector<std::vector<LayerTime>>& passes, const std::vector<Layer>& layers,
               kiln::Inspection& inspection) {
  std::map<int, std::vector<size_t>> stages;
  for (size_t i = 0; i < layers.size(); ++i) stages[layers[i].stage].push_back(i);

  std::vector<std::vector<float>> times(layers.size());
  for (const std::vector<LayerTime>& pass : passes) {
    std::map<int, size_t> seen;
    for (const LayerTime& time : pass) {
      const std::vector<size_t>& stage = stages[time.layer.stage];
      const size_t position = seen[time.layer.stage]++;
      if (position >= stage.size()) continue;
      times[stage[position]].push_back(time.milliseconds);
      kiln::InspectedLayer& entry = inspection.layers[stage[position]];
      entry.timed = true;
      entry.flops = time.layer.flops;
      entry.bytes = 0;
      for (const Access& access : time.layer.reads) entry.bytes += access.touched;
      for (const Access& access : time.layer.writes) entry.bytes += access.touched;
    }
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    std::ranges::sort(times[i]);
    if (!times[i].empty()) inspection.layers[i].ms = times[i][times[i].size() / 2];
  }
}

void add_floors(const kiln::SessionState& state, const std::vector<Layer>& layers,
                kiln::Inspection& inspection) {
  // A device of their own, so that the probes leave no weights on the session's.
  const auto device = open_device(
      choose_device(state.loaded.engine->device().is_host() ? "cpu" : state.options.device),
      device_options(state.loaded.engine->file().settings, device_options_of(state.options)),
      Buffers::ours);
  const ProgramOptions options = context_options_of(state.options).programs;

  std::map<DType, double> rates;
  for (size_t i = 0; i < layers.size(); ++i) {
    const kiln::InspectedLayer& entry = inspection.layers[i];
    if (entry.flops == 0) continue;
    const auto [rate, is_new] = rates.try_emplace(layers[i].factors);
    if (is_new) rate->second = measure_flops_per_second(*device, rate->first, options);
    if (entry.ms > 0) rate->second = std::max(rate->second, 1e3 * entry.flops / entry.ms);
  }
  for (const auto& [type, rate] : rates)
    inspection.product_rates.push_back({to_public(type), rate});
  inspection.bytes_per_second = measure_bytes_per_second(*device, options);

  for (size_t i = 0; i < layers.size(); ++i) {
    kiln::InspectedLayer& entry = inspection.layers[i];
    entry.memory_ms = 1e3 * static_cast<double>(entry.bytes) / inspection.bytes_per_second;
    if (entry.flops > 0) entry.compute_ms = 1e3 * entry.flops / rates[layers[i].factors];
  }
}

}  // namespace
}  // namespace tk::api

kiln::Result<kiln::Inspection> kiln::inspect(const Session& session, const Tensors& inputs) {
  using namespace tk::api;
  return capture([&] {
    SessionState& state = SessionState::of(session);
    const std::lock_guard lock(state.turn);
    HostRunner& runner = state.runner;
    const Tensors outputs = state.run(inputs);
    runner.tune();
    std::vector<std::vector<tk::LayerTime>> passes(7);
    for (auto& pass : passes) pass = runner.context().profile(runner.stream());

    const std::vector<tk::Layer> layers = runner.context().layers();
    Inspection inspection{.arena_bytes = runner.context().arena_size()};
    for (const tk::Layer& layer : layers) inspection.layers.push_back(entry_for(layer));
    trace_dataflow(*state.loaded.engine, layers, inspection);
    for (size_t i = 0; i < outputs.size(); ++i) {
      inspection.outputs[i].shape = outputs[i].tensor.shape();
      inspection.outputs[i].bytes = outputs[i].tensor.byte_size();
    }
    for (const ArenaBlock& block : inspection.arena) {
      inspection.arena_bytes = std::max(inspection.arena_bytes, block.offset + block.bytes);
    }
    add_times(passes, layers, inspection);
    add_floors(state, layers, inspection);
    return inspection;
  });
}
