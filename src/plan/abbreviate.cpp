#include "plan/abbreviate.h"

#include <algorithm>
#include <unordered_map>

#include "base/text.h"

namespace tk {

Abbreviated::Abbreviated(const Graph& graph)
    : graph_(graph.relative()), first_symbol_(static_cast<int>(graph.symbols().size())) {
  constexpr int kLongest = 8;
  std::unordered_map<Dim, Dim, DimHash> symbols;
  const auto abbreviate = [&](Dim& dim, bool is_size) {
    if (complexity(dim) <= kLongest) return;
    if (!symbols.contains(dim)) {
      Range range = dim.range();
      if (is_size) range.low = std::max<int64_t>(range.low, 0);
      const int id = first_symbol_ + static_cast<int>(meanings_.size());
      symbols.emplace(dim, Dim::symbol(id, str("size{}", meanings_.size()), range));
      meanings_.push_back(dim);
    }
    dim = symbols.at(dim);
  };

  Values values(graph.value_count());
  for (const Node* node : graph.nodes()) {
    Attributes attributes = node->attributes;
    for (const auto& [name, data] : node->attributes) {
      if (!std::holds_alternative<Dims>(data)) continue;
      Dims dims = std::get<Dims>(data);
      for (Dim& dim : dims) abbreviate(dim, name == "shape");
      attributes.set(name, std::move(dims));
    }
    Values inputs;
    for (const Value input : node->inputs) inputs.push_back(values[input.id()]);
    graph_->set_origin(node->origin);
    values[node->first_value] =
        graph_->add(node->op, std::move(inputs), std::move(attributes)).result();
  }
  for (const Output& output : graph.outputs())
    graph_->add_output(output.name, values[output.value.id()]);
}

Bindings Abbreviated::extend(Bindings bindings) const {
  int symbol = first_symbol_;
  for (const Dim& meaning : meanings_) bindings.bind(symbol++, bindings.evaluate(meaning));
  return bindings;
}

}  // namespace tk
