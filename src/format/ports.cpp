#include "format/ports.h"

#include "base/error.h"

namespace tk {
namespace {

/// The symbols that the inputs bind, by their shapes or their values.
std::vector<bool> given_symbols(const Graph& graph) {
  std::vector<bool> is_given(graph.symbols().size());
  const auto give = [&](const Dims& dims) {
    for (const Dim& dim : dims) {
      if (const auto symbol = dim.symbol_id()) is_given[*symbol] = true;
    }
  };
  for (const Value input : graph.inputs()) give(input.shape());
  for (const Node* node : graph.nodes()) {
    if (input_read_by(*node)) give(node->attributes.dims("symbols"));
  }
  return is_given;
}

bool are_given(const Dims& dims, const std::vector<bool>& is_given) {
  bool all = true;
  for (const Dim& dim : dims) {
    for_each_variable(dim, [&](const Atom& atom) { all = all && is_given[atom.id]; });
  }
  return all;
}

/// The elements of an int32 or int64 tensor as expressions, if no kernel is needed to find them.
std::optional<Dims> elements_of(Value value) {
  const auto is_index = [&] { return value.dtype() == DType::i32 || value.dtype() == DType::i64; };
  while (is_index() && (value.is(Op::reshape) || value.is(Op::cast))) value = value.input(0);
  if (value.is(Op::dims)) return value.attributes().dims("values");
  const Tensor* tensor = value.constant();
  if (tensor == nullptr || !is_index()) return std::nullopt;
  Dims elements;
  for (int64_t i = 0; i < tensor->size(); ++i) elements.emplace_back(tensor->integer(i));
  return elements;
}

}  // namespace

Value input_read_by(const Node& node) {
  if (node.op != Op::read_dims) return {};
  Value value = node.inputs[0];
  while (value.is(Op::reshape) || (value.is(Op::cast) && value.dtype() == DType::i64)) {
    value = value.input(0);
  }
  return value.is(Op::input) && is_integer(value.dtype()) ? value : Value();
}

std::vector<Port> ports_of(const Graph& graph) {
  std::vector<bool> is_read(graph.value_count());
  for (const Node* node : graph.nodes()) {
    if (const Value input = input_read_by(*node)) is_read[input.id()] = true;
  }

  std::vector<Port> ports;
  for (const Value input : graph.inputs()) {
    ports.push_back({.name = input.attributes().text("name"),
                     .type = input.type(),
                     .is_input = true,
                     .is_shape_input = is_read[input.id()]});
  }
  const std::vector<bool> is_given = given_symbols(graph);
  for (const Output& output : graph.outputs()) {
    Dims sizes = output.value.shape();
    if (output.rank) sizes.push_back(*output.rank);
    ports.push_back({.name = output.name,
                     .type = output.value.type(),
                     .is_data_dependent = !are_given(sizes, is_given),
                     .rank = output.rank});
  }
  return ports;
}

std::vector<Port> ports_of(const EngineFile& file) {
  const Graph& graph = *file.graph;
  std::vector<Port> ports = ports_of(graph);
  const auto port_at = [&](size_t position, size_t first) -> Port& {
    if (position < first || position >= ports.size()) {
      fail(Fault::invalid_model, "it has a setting for tensor {}, which takes none", position);
    }
    return ports[position];
  };
  const std::vector<bool> is_given = given_symbols(graph);
  for (const uint32_t position : file.shape_outputs) {
    Port& port = port_at(position, graph.inputs().size());
    port.values = elements_of(graph.outputs()[position - graph.inputs().size()].value);
    if (!port.values || !are_given(*port.values, is_given)) {
      fail(Fault::invalid_argument,
           "'{}' is marked as an output for shapes, but is not an int32 or int64 tensor that "
           "follows from the inputs' shapes alone; mark it as an ordinary output",
           port.name);
    }
  }
  for (const auto& [position, format] : file.formats) {
    Port& port = port_at(position, 0);
    if (port.is_shape_input || port.values || port.rank) {
      fail(Fault::invalid_argument,
           "'{}' is a shape tensor or varies in rank, so it must allow kLINEAR", port.name);
    }
    if (!format.suits(port.type)) {
      fail(Fault::invalid_argument,
           "'{}' is {}, but k{} needs at least {} dimensions and elements of at least 8 bits",
           port.name, port.type, format.name, format.spatial_axes + 1);
    }
    port.format = format;
  }
  return ports;
}

}  // namespace tk
