#include "runtime/engine.h"

#include <algorithm>

#include "runtime/schedule.h"

namespace tk {

DeviceOptions device_options(const EngineSettings& settings, DeviceOptions options) {
  options.tf32 = options.tf32 && settings.tf32;
  options.cublas = options.cublas && settings.cublas;
  options.cudnn = options.cudnn && settings.cudnn;
  options.workspace_limit = std::min<size_t>(options.workspace_limit, settings.workspace_limit);
  return options;
}

Engine::Engine(EngineFile file, std::shared_ptr<Device> device, const PluginLoader& plugins)
    : file_(std::move(file)),
      device_(std::move(device)),
      ports_(ports_of(*file_.graph)),
      schedule_(std::make_unique<Schedule>(make_schedule(*file_.graph, *device_, plugins))) {}

Engine::~Engine() = default;

std::optional<int> Engine::find_port(std::string_view name) const {
  const auto found = std::ranges::find(ports_, name, &Port::name);
  if (found == ports_.end()) return std::nullopt;
  return static_cast<int>(found - ports_.begin());
}

std::vector<Layer> Engine::layers() const {
  return list_layers(schedule_->main,
                     [&](int stage) { return schedule_->stages[stage].module->layers(); });
}

size_t Engine::arena_size() const {
  size_t size = 0;
  for (const Stage& stage : schedule_->stages) size = std::max(size, stage.arena_bound.value_or(0));
  return size;
}

bool Engine::is_bounded() const {
  const auto is_output = [](const Launch::Result& result) { return result.output.has_value(); };
  return std::ranges::all_of(schedule_->main.steps, [&](const Step& step) {
    const auto* launch = std::get_if<Launch>(&step.action);
    return launch != nullptr && schedule_->stages[launch->stage].arena_bound &&
           std::ranges::all_of(launch->results, is_output);
  });
}

bool Engine::is_capturable() const {
  return std::ranges::none_of(schedule_->main.steps, &Step::node);
}

}  // namespace tk
