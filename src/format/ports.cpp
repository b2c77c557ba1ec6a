#include "format/ports.h"

namespace tk {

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
  std::vector<bool> is_given(graph.symbols().size());
  const auto give = [&](const Dims& dims) {
    for (const Dim& dim : dims) {
      if (const auto symbol = dim.symbol_id()) is_given[*symbol] = true;
    }
  };
  for (const Node* node : graph.nodes()) {
    if (const Value input = input_read_by(*node)) {
      is_read[input.id()] = true;
      give(node->attributes.dims("symbols"));
    }
  }

  std::vector<Port> ports;
  for (const Value input : graph.inputs()) {
    give(input.shape());
    ports.push_back({.name = input.attributes().text("name"),
                     .type = input.type(),
                     .is_input = true,
                     .is_shape_input = is_read[input.id()]});
  }
  for (const Output& output : graph.outputs()) {
    Port port{.name = output.name, .type = output.value.type(), .rank = output.rank};
    Dims sizes = port.type.shape;
    if (port.rank) sizes.push_back(*port.rank);
    for (const Dim& dim : sizes) {
      for_each_variable(dim, [&](const Atom& atom) {
        if (!is_given[atom.id]) port.is_data_dependent = true;
      });
    }
    ports.push_back(std::move(port));
  }
  return ports;
}

}  // namespace tk
