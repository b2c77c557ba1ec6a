#include "plugins/resolve.h"

#include <set>

#include "network/operators.h"
#include "network/schedule.h"
#include "plugins/built_in.h"
#include "plugins/lowering.h"

namespace tk::api {
namespace {

template <class T>
T attribute(const NetworkNode& node, std::string_view name, T fallback) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return fallback;
  const T* value = std::get_if<T>(&found->second);
  expect(value != nullptr, "attribute '{}' has the wrong type", name);
  return *value;
}

void create(NetworkNode& node, nv::IPluginCreatorInterface& creator, const PluginId& id) {
  const char* const name = node.name.c_str();
  if (nv::IPluginCreatorV3One* v3 = as_v3(creator)) {
    Fields fields = Fields::of_node(node.attributes, v3->getFieldNames());
    Ints shape_inputs = attribute(node, "tensorrt_plugin_shape_input_indices", Ints());
    auto plugin =
        adopt(v3->createPlugin(name, &fields.collection(), nv::TensorRTPhase::kBUILD), id);
    return make_plugin_call(node, std::move(plugin), std::move(shape_inputs));
  }
  nv::IPluginCreator& v2 = *as_v2(creator);
  Fields fields = Fields::of_node(node.attributes, v2.getFieldNames());
  make_plugin_call(node, adopt(v2.createPlugin(name, &fields.collection()), id), {});
}

void resolve(NetworkNode& node, bool is_function, const Registry& registry, bool overrides) {
  const bool has_row = find_operator(node) != nullptr;
  const bool is_standard = has_row && !is_built_in(node.op_type);
  if (is_standard && !overrides && !node.attributes.contains("plugin_namespace")) return;
  const std::vector<PluginId> namesakes = registry.namesakes(node.op_type);
  if (namesakes.empty()) return;

  const PluginId wanted = {node.op_type, attribute<std::string>(node, "plugin_version", "1"),
                           attribute<std::string>(node, "plugin_namespace", "")};
  for (const PluginId& id : {wanted, wanted.for_host()}) {
    nv::IPluginCreatorInterface* const creator = registry.find(id);
    if (creator != nullptr && !is_built_in(*creator)) return create(node, *creator, id);
  }
  if (has_row || is_function) return;
  fail(Fault::unsupported,
       "it asks for {}, but what is registered is {}; set its attributes 'plugin_version' and "
       "'plugin_namespace'",
       wanted, join(namesakes, " and "));
}

}  // namespace

void resolve_plugins(Network& network, size_t first, const PluginLookup& lookup) {
  const Registry& registry = lookup.registry != nullptr ? *lookup.registry : Registry::global();
  std::vector<NetworkNode*> pending(network.nodes().begin() + std::ptrdiff_t(first),
                                    network.nodes().end());
  std::set<const Block*> seen;
  while (!pending.empty()) {
    NetworkNode& node = *pending.back();
    pending.pop_back();
    try {
      resolve(node, network.find_function(node) != nullptr, registry, lookup.overrides);
    } catch (const Error& error) {
      fail(error.fault(), "node '{}' ({}): {}", node.name, node.op_type, error.what());
    }
    std::vector<const Block*> blocks = blocks_of(node);
    if (const Function* function = network.find_function(node)) blocks.push_back(function->body);
    for (const Block* block : blocks) {
      if (!seen.insert(block).second) continue;
      pending.insert(pending.end(), block->nodes.begin(), block->nodes.end());
    }
  }
  network.note_edit();
}

}  // namespace tk::api
