#include "api/tensorrt/layers/plugin.h"

#include "api/tensorrt/layers/layer.h"
#include "network/custom_operator.h"
#include "plugins/built_in.h"
#include "plugins/lowering.h"

namespace tk::api {
namespace {

template <class Interface, class Held, nv::LayerType kType>
class PluginLayer final : public LayerAdapter<Interface> {
 public:
  using LayerAdapter<Interface>::LayerAdapter;
  static LayerKind describe() {
    return {.type = kType, .op_type = "Plugin", .domain = kCustomDomain};
  }

  /// A clone, which must live as long as the layer.
  std::unique_ptr<Plugin> hold(Held& original, const PluginId& id) {
    held_ = original.clone();
    std::unique_ptr<Plugin> plugin = adopt(held_, id);
    this->node().op_type = id.name;
    return plugin;
  }
  Held& getPlugin() noexcept override { return *held_; }

  std::unique_ptr<Plugin> built_in;  ///< Owns a plugin whose node is an ordinary operator.

 private:
  Held* held_ = nullptr;
};

using V2Layer = PluginLayer<nv::IPluginV2Layer, nv::IPluginV2, nv::LayerType::kPLUGIN_V2>;
using V3Layer = PluginLayer<nv::IPluginV3Layer, nv::IPluginV3, nv::LayerType::kPLUGIN_V3>;

PluginId make_id(const char* name, const char* version, const char* space) {
  return {std::string(checked_text(name, "the plugin's name")),
          std::string(checked_text(version, "the plugin's version")), space ? space : ""};
}

PluginId id_of(nv::IPluginV3& plugin) {
  const auto* core = static_cast<nv::IPluginV3OneCore*>(
      plugin.getCapabilityInterface(nv::PluginCapabilityType::kCORE));
  if (core == nullptr) fail(Fault::invalid_argument, "the plugin lacks the core capability");
  return make_id(core->getPluginName(), core->getPluginVersion(), core->getPluginNamespace());
}

void call(NetworkNode& node, std::unique_ptr<Plugin> plugin, Ints shape_inputs = {}) {
  const int outputs = plugin->output_count();
  make_plugin_call(node, std::move(plugin), std::move(shape_inputs));
  node.outputs.resize(outputs);
}

}  // namespace

nv::IPluginV2Layer* add_plugin(NetworkAdapter& network, nv::ITensor* const* inputs, int32_t count,
                               nv::IPluginV2& plugin) noexcept {
  constexpr const char* kMethod = "addPluginV2";
  const auto fill = [&](V2Layer& layer) {
    std::unique_ptr<Plugin> clone = layer.hold(
        plugin,
        make_id(plugin.getPluginType(), plugin.getPluginVersion(), plugin.getPluginNamespace()));
    const std::optional<NetworkAttributes> attributes = built_in_attributes(plugin);
    if (!attributes) return call(layer.node(), std::move(clone));
    layer.node().attributes = *attributes;
    layer.node().outputs.resize(clone->output_count());
    layer.built_in = std::move(clone);
  };
  return network.add_layer<V2Layer>(
      {inputs, count}, [&](V2Layer& layer) { layer.edit([&] { fill(layer); }, kMethod); }, kMethod);
}

nv::IPluginV3Layer* add_plugin(NetworkAdapter& network, nv::ITensor* const* inputs, int32_t count,
                               nv::ITensor* const* shape_inputs, int32_t shape_count,
                               nv::IPluginV3& plugin) noexcept {
  constexpr const char* kMethod = "addPluginV3";
  const auto fill = [&](V3Layer& layer) {
    if (shape_count < 0) fail(Fault::invalid_argument, "there cannot be {} inputs", shape_count);
    Ints positions;
    for (int32_t i = 0; i < shape_count; ++i) {
      if (!shape_inputs || !shape_inputs[i])
        fail(Fault::invalid_argument, "shape input {} is null", i);
      positions.push_back(count + i);
      layer.node().inputs.push_back(&network.own_tensor(*shape_inputs[i]));
    }
    call(layer.node(), layer.hold(plugin, id_of(plugin)), std::move(positions));
  };
  return network.add_layer<V3Layer>(
      {inputs, count}, [&](V3Layer& layer) { layer.edit([&] { fill(layer); }, kMethod); }, kMethod);
}

}  // namespace tk::api
