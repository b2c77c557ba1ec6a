#include "plugins/lowering.h"

#include <algorithm>

#include "network/custom_operator.h"
#include "plugins/negotiation.h"

namespace tk::api {
namespace {

using SizeTensors = std::vector<SizeTensor>;

/// The most room that a shape can take, whatever the plugin writes to its size tensors.
Shape capacity_of(Shape shape, const SizeTensors& sizes) {
  // The latest first, as its bound may hold an earlier one.
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    const auto at = [&](const Dim& dim, const Dim& value) {
      return substitute(dim, [&](const Atom& atom) {
        return atom.id == size->symbol.symbol_id() ? std::optional(value) : std::nullopt;
      });
    };
    for (Dim& dim : shape) dim = max(at(dim, 0), at(dim, size->upper));
  }
  return shape;
}

/// Makes the host read each size from the plugin's results.
void bind_sizes(const SizeTensors& sizes, const Values& results) {
  for (const auto& [output, symbol, upper] : sizes) {
    expect(output >= 0 && output < std::ssize(results),
           "the plugin declares output {} a size tensor, but has {} outputs", output,
           results.size());
    const Value size = results[output];
    expect(size.rank() == 0 && (size.dtype() == DType::i32 || size.dtype() == DType::i64),
           "the plugin's size tensor, output {}, is {}, but must be an int32 or int64 of rank 0",
           output, size.type());
    size.graph().add(Op::read_dims, {cast(size, DType::i64)}, {{"symbols", Dims{symbol}}});
    size.graph().require(less_equal(symbol, upper),
                         "the plugin gave a size of {}, past the bound of {} that it declared",
                         {symbol, upper});
  }
}

void check_aliases(const Ints& aliases, const PluginTensors& tensors, int inputs, Graph& graph) {
  for (size_t output = 0; output < aliases.size(); ++output) {
    const int64_t input = aliases[output];
    if (input < 0) continue;
    expect(input < inputs && std::ranges::count(aliases, input) == 1,
           "the plugin's output {} updates input {}, which is missing or is updated twice", output,
           input);
    const PluginTensor& from = tensors[input];
    const PluginTensor& to = tensors[inputs + output];
    expect(from.type.dtype == to.type.dtype && from.format == to.format,
           "the plugin's output {} updates input {}, but has another type or format", output,
           input);
    const Dims counts = {product(to.type.shape), product(from.type.shape)};
    graph.require(equal(counts[0], counts[1]), "an output of {} elements updates an input of {}",
                  counts);
  }
}

PluginNode configure(Plugin& plugin, PluginTensors tensors, int inputs) {
  PluginNode node = {plugin.id().for_gpu(), plugin.generation(), std::move(tensors)};
  const Signature signature = signature_of(node.tensors, inputs);
  if (signature.is_bounded()) {
    plugin.configure(signature);
    node.workspace = plugin.workspace_size(signature);
    expect(*node.workspace <= INT64_MAX, "the plugin asks for a workspace of {} bytes",
           *node.workspace);
  }
  node.abilities = plugin.abilities(signature.is_bounded());
  node.fields = plugin.state();
  return node;
}

class PluginCall final : public CustomOperator {
 public:
  PluginCall(std::unique_ptr<Plugin> plugin, Ints shape_inputs)
      : plugin_(std::move(plugin)), shape_inputs_(std::move(shape_inputs)) {}

  Values lower(const Call& c) const override {
    Values inputs;
    std::vector<Shape> input_shapes;
    PluginTensors declared;
    for (size_t i = 0; i < c.operands().size(); ++i) {
      if (!c.has(i) || std::ranges::count(shape_inputs_, static_cast<int64_t>(i)) != 0) continue;
      inputs.push_back(c[i]);
      input_shapes.push_back(c[i].shape());
      declared.push_back({c[i].type()});
    }
    std::vector<Dims> values;
    for (const int64_t position : shape_inputs_) values.push_back(c.dims(position));
    const auto count = static_cast<int>(inputs.size());

    // A network is lowered many times, and each must start from the same state.
    const std::unique_ptr<Plugin> plugin = plugin_->clone();
    const std::vector<DType> dtypes = output_dtypes(*plugin, declared, count);
    Expressions expressions(c.graph(), c.node().name);
    const std::vector<Shape> shapes = plugin->output_shapes(input_shapes, values, expressions);
    for (size_t i = 0; i < shapes.size(); ++i) {
      declared.push_back({{dtypes.at(i), capacity_of(shapes[i], expressions.size_tensors())}});
    }
    const PluginNode node = configure(*plugin, negotiate(*plugin, declared, count), count);
    check_aliases(node.abilities.aliases, node.tensors, count, c.graph());

    for (int i = 0; i < count; ++i) {
      const auto& [type, format] = node.tensors[i];
      inputs[i] = to_stored(cast(inputs[i], type.dtype), *format);
    }
    Values results = node.add_to(c.graph(), inputs);
    bind_sizes(expressions.size_tensors(), results);
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorFormat& format = *node.tensors[count + i].format;
      const Shape written = stored_shape(format, shapes[i]);
      Value result = results[i];
      if (written != result.shape()) {
        result = reshape(slice_axis(flatten(result), 0, 0, product(written)), written);
      }
      results[i] = cast(from_stored(result, format, shapes[i]), dtypes[i]);
    }
    return results;
  }

 private:
  std::unique_ptr<Plugin> plugin_;
  Ints shape_inputs_;
};

}  // namespace

void make_plugin_call(NetworkNode& node, std::unique_ptr<Plugin> plugin, Ints shape_inputs) {
  constexpr int kMaxOutputs = 1 << 16;
  const int outputs = plugin->output_count();
  expect(outputs >= 1 && outputs <= kMaxOutputs, "{} says that it has {} outputs", plugin->id(),
         outputs);
  set_custom_operator(node,
                      std::make_shared<PluginCall>(std::move(plugin), std::move(shape_inputs)));
}

}  // namespace tk::api
