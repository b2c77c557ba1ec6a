#include "plugins/plugin_node.h"

#include <algorithm>

#include "network/call.h"

namespace tk::api {
namespace {

void append(const Shape& shape, Ints& ranks, Dims& sizes) {
  ranks.push_back(std::ssize(shape));
  sizes.insert(sizes.end(), shape.begin(), shape.end());
}

PluginTensors read_tensors(const Node& node) {
  const Values stored = joined(node.inputs, node.results());
  const Ints& ranks = node.attributes.ints("seen ranks");
  const Ints& formats = node.attributes.ints("formats");
  expect(ranks.size() == stored.size() && formats.size() == stored.size(),
         "it does not describe each of its {} tensors", stored.size());
  std::span sizes = node.attributes.dims("seen shapes");
  PluginTensors tensors;
  for (size_t i = 0; i < stored.size(); ++i) {
    expect(ranks[i] >= 0 && ranks[i] <= std::ssize(sizes), "tensor {} has no shape", i);
    const Type type = {stored[i].dtype(), {sizes.begin(), sizes.begin() + ranks[i]}};
    sizes = sizes.subspan(ranks[i]);
    const auto format = std::ranges::find(tensor_formats(), formats[i], &TensorFormat::number);
    expect(format != tensor_formats().end() && format->suits(type), "{} cannot have format {}",
           type, formats[i]);
    tensors.push_back({type, &*format});
  }
  return tensors;
}

}  // namespace

Signature signature_of(const PluginTensors& tensors, int inputs) {
  Signature signature(inputs);
  for (const auto& [type, format] : tensors) {
    signature.add(type, static_cast<nv::TensorFormat>(format->number));
  }
  return signature;
}

Values PluginNode::add_to(Graph& graph, const Values& inputs) const {
  std::vector<DType> dtypes;
  Ints ranks, seen_ranks, formats;
  Dims shapes, seen_shapes;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [type, format] = tensors[i];
    append(type.shape, seen_ranks, seen_shapes);
    formats.push_back(format->number);
    if (i < inputs.size()) continue;
    dtypes.push_back(type.dtype);
    append(stored_shape(*format, type.shape), ranks, shapes);
  }
  Attributes attributes = {
      {"dtypes", join(dtypes, " ")},
      {"ranks", ranks},
      {"shapes", shapes},
      {"seen ranks", seen_ranks},
      {"seen shapes", seen_shapes},
      {"formats", formats},
      {"name", id.name},
      {"version", id.version},
      {"namespace", id.space},
      {"generation", int64_t{generation}},
      {"workspace", workspace ? static_cast<int64_t>(*workspace) : int64_t{-1}},
      {"tactics", abilities.tactics},
      {"aliases", abilities.aliases},
      {"metadata", abilities.metadata},
      {"needs bounds", int64_t{abilities.needs_bounds}},
  };
  fields.store(attributes);
  return graph.add(Op::plugin, inputs, std::move(attributes)).results();
}

PluginNode PluginNode::read(const Node& node) {
  const Attributes& stored = node.attributes;
  const int64_t workspace = stored.integer("workspace");
  PluginNode read = {
      .id = {stored.text("name"), stored.text("version"), stored.text("namespace")},
      .generation = static_cast<int>(stored.integer("generation")),
      .tensors = read_tensors(node),
      .workspace = workspace < 0 ? std::nullopt : std::optional<size_t>(workspace),
      .abilities = {stored.ints("tactics"), stored.ints("aliases"), stored.text("metadata"),
                    stored.flag("needs bounds")},
      .fields = Fields::load(stored),
  };
  const Ints& aliases = read.abilities.aliases;
  const auto is_input = [&](int64_t input) { return input < std::ssize(node.inputs); };
  expect(aliases.size() <= node.types.size() && std::ranges::all_of(aliases, is_input),
         "its outputs cannot update the inputs {}", aliases);
  return read;
}

}  // namespace tk::api
