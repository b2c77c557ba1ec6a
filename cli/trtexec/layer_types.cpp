#include "layer_types.h"

#include <set>

#include "log.h"

namespace cli::trtexec {
namespace {

using namespace nvinfer1;

bool is_real(const ITensor* tensor) {
  if (tensor == nullptr) return false;
  const DataType type = tensor->getType();
  return type == DataType::kFLOAT || type == DataType::kHALF || type == DataType::kBF16;
}

const LayerTypes* entry_for(const ILayer& layer, const std::vector<LayerTypes>& entries) {
  const LayerTypes* named = nullptr;
  const LayerTypes* matched = nullptr;
  for (const LayerTypes& entry : entries) {
    if (entry.pattern == layer.getName()) named = &entry;
    if (matches(entry.pattern, layer.getName())) matched = &entry;
  }
  if (named != nullptr) return named;
  return matched != nullptr && layer.getNbOutputs() > 0 && is_real(layer.getOutput(0)) ? matched
                                                                                       : nullptr;
}

/// All are found before any is set, since each change makes the network work out its types anew.
std::vector<std::pair<ILayer*, const LayerTypes*>> assign(INetworkDefinition& network,
                                                          const std::vector<LayerTypes>& entries,
                                                          const char* flag) {
  std::vector<std::pair<ILayer*, const LayerTypes*>> assigned;
  std::set<std::string> used;
  for (int i = 0; i < network.getNbLayers() && !entries.empty(); ++i) {
    ILayer* const layer = network.getLayer(i);
    const LayerTypes* const entry = entry_for(*layer, entries);
    if (entry == nullptr) continue;
    assigned.emplace_back(layer, entry);
    used.insert(entry->pattern);
  }
  for (const LayerTypes& entry : entries) {
    if (used.contains(entry.pattern)) continue;
    log().write(ILogger::Severity::kWARNING,
                fmt::format("{}: '{}' applies to no layer; layers have the names of the ONNX nodes",
                            flag, entry.pattern));
  }
  return assigned;
}

}  // namespace

void set_layer_types(INetworkDefinition& network, const Settings& settings) {
  const auto precisions = assign(network, settings.layer_precisions, "--layerPrecisions");
  const auto output_types = assign(network, settings.layer_output_types, "--layerOutputTypes");
  for (const auto& [layer, entry] : precisions) {
    if (entry->types.size() != 1) fail("--layerPrecisions: '{}' has several types", entry->pattern);
    layer->setPrecision(entry->types[0]);
    if (!layer->precisionIsSet())
      fail("--layerPrecisions: '{}' cannot have that type", layer->getName());
  }
  for (const auto& [layer, entry] : output_types) {
    const std::vector<DataType>& types = entry->types;
    if (types.size() != 1 && std::ssize(types) != layer->getNbOutputs()) {
      fail("--layerOutputTypes: '{}' has {} outputs, not {}", layer->getName(),
           layer->getNbOutputs(), types.size());
    }
    for (int i = 0; i < layer->getNbOutputs(); ++i) {
      layer->setOutputType(i, types[types.size() == 1 ? 0 : i]);
    }
  }
}

}  // namespace cli::trtexec
