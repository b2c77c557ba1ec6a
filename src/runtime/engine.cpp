#include "runtime/engine.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/pages.h"
#include "format/lookup_tables.h"
#include "runtime/boundary.h"
#include "runtime/engine_weights.h"
#include "runtime/schedule.h"
#include "runtime/widen.h"

namespace tk {

DeviceOptions device_options(const EngineSettings& settings, DeviceOptions options) {
  const char* variable = std::getenv("NVIDIA_TF32_OVERRIDE");  // NOLINT(concurrency-mt-unsafe)
  const bool is_overridden = variable != nullptr && std::string_view(variable) == "0";
  options.tf32 = options.tf32 && settings.tf32 && !is_overridden;
  options.cublas = options.cublas && settings.cublas;
  options.cudnn = options.cudnn && settings.cudnn;
  options.workspace_limit = std::min<size_t>(options.workspace_limit, settings.workspace_limit);
  options.shared_limit = settings.shared_limit;
  // Streamed weights pass through one scratch memory, in the order of the layers.
  options.max_aux_streams = settings.weight_streaming ? 0 : settings.max_aux_streams;
  options.tuning_level = settings.optimization_level;
  options.max_tactics = settings.max_tactics;
  options.tactics = settings.tactics;
  options.streams_weights = settings.weight_streaming;
  return options;
}

struct Engine::Version {
  std::shared_ptr<const Graph> graph;  ///< What the schedule points into.
  Schedule schedule;
};

Engine::Engine(EngineFile file, std::shared_ptr<Device> device, const PluginLoader& plugins)
    : file_(std::move(file)), device_(std::move(device)), ports_(ports_of(file_)) {
  const auto graph = number_fault_sites(adapt_boundary(file_.graph, ports_), fault_sites_);
  versions_.push_back(std::make_unique<Version>(
      Version{graph, make_schedule(*graph, file_.graph->inputs(), *device_, plugins)}));
  schedule_ = &versions_[0]->schedule;
  weights_ = std::make_unique<EngineWeights>(file_, *device_, versions_[0]->schedule);
  // A GPU spills the whole file, once it has the weights.
  if (!device_->is_host()) return;
  for (const Bytes& table : lookup_tables(*graph)) spill(table);
}

Engine::~Engine() = default;

std::shared_ptr<const Graph> Engine::widen(const Schedule& ran, std::span<const int> sites) const {
  // The first time may leave a contraction its float16 operands, and the second takes those too.
  constexpr int kMostTimes = 2;
  const std::scoped_lock lock(mutex_);
  if (schedule_ != &ran) return nullptr;
  const Origin& first = fault_sites_[sites.front()].origin;
  if (std::ranges::all_of(sites, [&](int site) { return times_widened_[site] >= kMostTimes; })) {
    fail(Fault::invalid_argument,
         "{} overflows the float16 that the network asks of it; give its result the type float32",
         first);
  }
  if (!weights_->can_add()) {
    fail(Fault::unsupported,
         "{} overflows float16, and an engine that streams its weights for several contexts cannot "
         "be widened; build it with samples (kiln build --fp16 --samples DIR)",
         first);
  }
  const std::shared_ptr<const Graph> graph =
      tk::widen(*weights_->refitted(versions_.back()->graph), sites);
  versions_.push_back(std::make_unique<Version>(
      Version{graph, make_schedule(*graph, file_.graph->inputs(), *device_, ran)}));
  weights_->place_added();
  for (const int site : sites) ++times_widened_[site];
  schedule_ = &versions_.back()->schedule;
  return graph;
}

std::optional<int> Engine::find_port(std::string_view name) const {
  const auto found = std::ranges::find(ports_, name, &Port::name);
  if (found == ports_.end()) return std::nullopt;
  return static_cast<int>(found - ports_.begin());
}

std::vector<Layer> Engine::layers() const {
  const Schedule& latest = schedule();
  return list_layers(latest.main, [&](int stage) { return latest.stages[stage].module->layers(); });
}

size_t Engine::arena_size() const {
  size_t size = 0;
  for (const Stage& stage : schedule().stages) size = std::max(size, stage.arena_bound.value_or(0));
  return size;
}

size_t Engine::arena_size(int profile) const {
  const SymbolRanges ranges = ranges_of(profile);
  if (ranges.empty()) return arena_size();
  size_t size = 0;
  for (const Stage& stage : schedule().stages) {
    if (stage.arena_bound) size = std::max(size, stage.module->arena_bound_within(ranges).value());
  }
  return size;
}

SymbolRanges Engine::ranges_of(int profile) const {
  SymbolRanges ranges;
  if (file_.profiles.size() == 1) return ranges;
  const auto narrow = [&](const Dim& dim, const Bounds& bounds, size_t position) {
    const auto symbol = dim.symbol_id();
    if (!symbol || position >= bounds.min.size()) return;
    Range& range = ranges.try_emplace(*symbol, dim.range()).first->second;
    range.high = std::clamp(bounds.max[position], range.low, range.high);
    range.low = std::clamp(bounds.min[position], range.low, range.high);
  };
  const auto& [shapes, values] = file_.profiles.at(profile);
  for (const Port& port : std::span(ports_).first(input_count())) {
    const Shape& shape = port.type.shape;
    for (size_t i = 0; i < shape.size(); ++i) narrow(shape[i], shapes.at(port.name), i);
  }
  for (const ShapeRead& read : schedule().shape_reads) {
    const auto bounds = values.find(ports_[read.input].name);
    if (bounds == values.end()) continue;
    for (size_t i = 0; i < read.values.size(); ++i) narrow(read.values[i].dim, bounds->second, i);
  }
  return ranges;
}

int Engine::aux_stream_count() const {
  int count = 0;
  for (const Stage& stage : schedule().stages) {
    count = std::max(count, stage.module->aux_stream_count());
  }
  return count;
}

bool Engine::is_bounded() const {
  const auto is_output = [](const Launch::Result& result) { return result.output.has_value(); };
  const Schedule& latest = schedule();
  return std::ranges::all_of(latest.main.steps, [&](const Step& step) {
    const auto* launch = std::get_if<Launch>(&step.action);
    return launch != nullptr && latest.stages[launch->stage].arena_bound &&
           std::ranges::all_of(launch->results, is_output);
  });
}

bool Engine::is_capturable() const {
  return std::ranges::none_of(schedule().main.steps, &Step::node);
}

}  // namespace tk
