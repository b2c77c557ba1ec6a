#include "session/engine_summary.h"

#include <algorithm>

#include "base/text.h"

namespace tk::api {

Ints static_sizes(const Shape& shape) {
  Ints sizes;
  for (const Dim& dim : shape) sizes.push_back(known_or(dim, -1));
  return sizes;
}

Ints public_bounds(Ints bounds) {
  std::replace(bounds.begin(), bounds.end(), Range::kUnbounded, int64_t{-1});
  return bounds;
}

std::vector<std::string> node_names(const Layer& layer) {
  std::vector<std::string> names;
  for (const auto& source : layer.origin) {
    const std::string& name = source->name.empty() ? source->op_type : source->name;
    if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
  }
  return names;
}

kiln::LayerInfo info_of(const Layer& layer) {
  kiln::LayerInfo info{layer.name, layer.tactic, node_names(layer)};
  for (const Type& type : layer.outputs) info.outputs.push_back(to_string(type));
  return info;
}

std::string list_ports(const Engine& engine, bool inputs) {
  constexpr size_t kShown = 12;
  std::vector<std::string> names;
  for (const Port& port : engine.ports()) {
    if (port.is_input == inputs) names.push_back(str("'{}'", port.name));
  }
  if (names.size() <= kShown) return names.empty() ? "none" : join(names);
  return str("{} and {} more", join(std::span(names).first(kShown)), names.size() - kShown);
}

}  // namespace tk::api
