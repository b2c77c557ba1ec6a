#include "builder/boundary.h"

#include <algorithm>

#include "base/error.h"
#include "format/ports.h"

namespace tk {
namespace {

/// If none suits, the first that is allowed, which `ports_of` then refuses with the reason.
TensorFormat choose_format(const Port& port, uint32_t allowed) {
  std::optional<TensorFormat> first;
  for (const TensorFormat& format : tensor_formats()) {
    if ((allowed >> format.number & 1) == 0) continue;
    if (format.suits(port.type)) return format;
    if (!first) first = format;
  }
  if (first) return *first;
  fail(Fault::unsupported, "'{}' allows only formats of the DLA, and there is none; allow kLINEAR",
       port.name);
}

}  // namespace

void settle_boundary(const Network& network, EngineFile& file) {
  NetworkTensors tensors = network.inputs();
  tensors.resize(file.graph->inputs().size());  // Adapting the graph may have added some.
  tensors.insert(tensors.end(), network.outputs().begin(), network.outputs().end());
  const std::vector<Port> ports = ports_of(*file.graph);
  for (uint32_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i] == nullptr) continue;
    const TensorFormat format = choose_format(ports.at(i), tensors[i]->allowed_formats);
    if (!format.is_linear()) file.formats[i] = format;
    if (!ports[i].is_input && tensors[i]->is_shape_output) file.shape_outputs.insert(i);
  }
  ports_of(file);
}

void require_bounded_memory(const EngineFile& file) {
  constexpr std::string_view kDemand = "the build asks that the caller can allocate all memory";
  for (const Node* node : file.graph->nodes()) {
    const bool waits = node->op == Op::branch || node->op == Op::loop ||
                       (node->op == Op::read_dims && !input_read_by(*node));
    if (waits) {
      fail(Fault::unsupported, "{}, but what {} needs depends on the data", kDemand, node->origin);
    }
  }
  for (const Profile& profile : file.profiles) {
    for (const Port& port : ports_of(*file.graph)) {
      if (!port.is_input) break;
      if (std::ranges::count(profile.shapes.at(port.name).max, Range::kUnbounded) > 0 ||
          (port.is_shape_input && !profile.values.contains(port.name))) {
        fail(Fault::invalid_argument,
             "{}, but input '{}' has no bound; give it one in each profile", kDemand, port.name);
      }
    }
  }
}

}  // namespace tk
