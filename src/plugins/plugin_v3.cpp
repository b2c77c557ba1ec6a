#include <algorithm>

#include "plugins/plugin.h"

namespace tk::api {
namespace {

class PluginV3 final : public Plugin {
 public:
  PluginV3(std::unique_ptr<nv::IPluginV3> plugin, PluginId id)
      : Plugin(std::move(id)), plugin_(std::move(plugin)) {}

  int generation() const override { return 3; }
  std::unique_ptr<Plugin> clone() const override { return adopt(plugin_->clone(), id()); }

  int output_count() const override { return build().getNbOutputs(); }

  std::vector<nv::DataType> output_types(const std::vector<nv::DataType>& inputs) const override {
    std::vector<nv::DataType> types(output_count());
    check(build().getOutputDataTypes(types.data(), count(types), inputs.data(), count(inputs)),
          "getOutputDataTypes");
    return types;
  }

  std::vector<Shape> output_shapes(const std::vector<Shape>& inputs,
                                   const std::vector<Dims>& values,
                                   Expressions& expressions) override {
    std::vector<nv::DimsExprs> outputs(output_count());
    check(build().getOutputShapes(expressions.wrap(inputs).data(), count(inputs),
                                  expressions.wrap(values).data(), count(values), outputs.data(),
                                  count(outputs), expressions),
          "getOutputShapes");
    std::vector<Shape> shapes;
    for (int i = 0; i < count(outputs); ++i) shapes.push_back(expressions.unwrap(outputs[i], i));
    return shapes;
  }

  bool supports(int position, const Signature& t) override {
    return build().supportsFormatCombination(position, t.dynamic(), t.inputs(), t.outputs());
  }

  void configure(const Signature& t) override {
    check(build().configurePlugin(t.dynamic(), t.inputs(), t.dynamic() + t.inputs(), t.outputs()),
          "configurePlugin");
  }

  size_t workspace_size(const Signature& t) const override {
    return build().getWorkspaceSize(t.dynamic(), t.inputs(), t.dynamic() + t.inputs(), t.outputs());
  }

  Abilities abilities(bool is_configured) override {
    Abilities found;
    if (const char* text = build().getMetadataString()) found.metadata = text;
    if (build().getInterfaceInfo().major >= 2) {
      for (int i = 0; i < output_count(); ++i) {
        found.aliases.push_back(static_cast<nv::IPluginV3OneBuildV2&>(build()).getAliasedInput(i));
      }
    }
    std::vector<int32_t> tactics(std::max(build().getNbTactics(), 0));
    if (tactics.empty()) return found;
    if (!is_configured) {
      // Tactics may be asked for only after `configurePlugin`, which needs the bounds.
      found.needs_bounds = true;
      return found;
    }
    check(build().getValidTactics(tactics.data(), count(tactics)), "getValidTactics");
    found.tactics.assign(tactics.begin(), tactics.end());
    return found;
  }

  Fields state() override { return Fields::copy(runtime().getFieldsToSerialize()); }

  void start() override { runtime(); }

  std::unique_ptr<Plugin> attach(nv::IPluginResourceContext& resources,
                                 const LibrarySources& /*sources*/) const override {
    nv::IPluginV3* const attached = runtime().attachToContext(&resources);
    if (attached == nullptr) fail(Fault::device, "{} gave null from attachToContext", id());
    return adopt(attached, id());
  }

  void prepare(const Signature& t, int tactic) override {
    check(runtime().setTactic(tactic), "setTactic", Fault::device);
    check(runtime().onShapeChange(t.plain(), t.inputs(), t.plain() + t.inputs(), t.outputs()),
          "onShapeChange", Fault::device);
  }

  void enqueue(const Signature& t, const Frame& frame) override {
    check(runtime().enqueue(t.plain(), t.plain() + t.inputs(), frame.inputs.data(),
                            frame.outputs.data(), frame.arena,
                            static_cast<cudaStream_t>(frame.stream)),
          "enqueue", Fault::device);
  }

 private:
  template <class Item>
  static int32_t count(const std::vector<Item>& items) {
    return static_cast<int32_t>(items.size());
  }

  template <class Capability>
  Capability& capability(nv::PluginCapabilityType type, std::string_view name) const {
    nv::IPluginCapability* const found = plugin_->getCapabilityInterface(type);
    if (found == nullptr) fail(Fault::invalid_argument, "{} lacks the {} capability", id(), name);
    return *static_cast<Capability*>(found);
  }
  nv::IPluginV3OneBuild& build() const {
    return capability<nv::IPluginV3OneBuild>(nv::PluginCapabilityType::kBUILD, "build");
  }
  nv::IPluginV3OneRuntime& runtime() const {
    return capability<nv::IPluginV3OneRuntime>(nv::PluginCapabilityType::kRUNTIME, "runtime");
  }

  std::unique_ptr<nv::IPluginV3> plugin_;
};

}  // namespace

std::unique_ptr<Plugin> adopt(nv::IPluginV3* plugin, PluginId id) {
  std::unique_ptr<nv::IPluginV3> owned(plugin);
  if (!owned) fail(Fault::invalid_model, "{} could not be made: its own code gave null", id);
  return std::make_unique<PluginV3>(std::move(owned), std::move(id));
}

}  // namespace tk::api
