#include "runtime/debug_tensors.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/schedule.h"

namespace tk {

bool is_debug_tensor(const Schedule& schedule, std::string_view name) {
  return std::ranges::any_of(schedule.debug_nodes, [&](const Node* node) {
    return !node->attributes.flag("unfused") && node->attributes.text("name") == name;
  });
}

DebugTensors::DebugTensors(const Schedule& schedule, Device& device) : device_(device) {
  for (const Node* node : schedule.debug_nodes) {
    if (node->attributes.flag("unfused")) {
      has_unfused_ = true;
    } else {
      is_shown_.emplace(node->attributes.text("name"), false);
    }
  }
}

void DebugTensors::set_shown(std::string_view name, bool is_shown) {
  const auto found = is_shown_.find(name);
  if (found == is_shown_.end()) {
    fail(Fault::invalid_argument,
         "'{}' is not a debug tensor; before the build, mark one that an output depends on", name);
  }
  found->second = is_shown;
}

bool DebugTensors::is_shown(std::string_view name) const {
  const auto found = is_shown_.find(name);
  return found != is_shown_.end() && found->second;
}

void DebugTensors::set_all_shown(bool is_shown) {
  for (auto& entry : is_shown_) entry.second = is_shown;
}

void DebugTensors::set_unfused_shown(bool is_shown) {
  if (is_shown && !has_unfused_) {
    fail(Fault::invalid_argument, "the engine was built without marking its unfused tensors");
  }
  is_unfused_shown_ = is_shown;
}

bool DebugTensors::is_active() const {
  return listener_ && (is_unfused_shown_ || std::ranges::any_of(is_shown_, [](const auto& entry) {
                         return entry.second;
                       }));
}

void DebugTensors::offer(const Node& node, const void* address, const Bindings& bindings,
                         Stream stream) const {
  if (!listener_) return;
  const std::string& name = node.attributes.text("name");
  if (!(node.attributes.flag("unfused") ? is_unfused_shown_ : is_shown(name))) return;
  if (device_.is_capturing(stream)) {
    fail(Fault::invalid_argument,
         "debug tensor '{}' cannot be shown while the stream is captured; turn it off", name);
  }
  device_.synchronize(stream);
  const Value tensor = node.inputs[0];
  listener_({name, tensor.dtype(), bindings.evaluate(tensor.shape()), address, stream});
}

}  // namespace tk
