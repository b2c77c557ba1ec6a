#include "ir/in_place.h"

#include <algorithm>

#include "ir/rewrite.h"

namespace tk {

std::vector<std::optional<size_t>> updated_inputs(const Graph& graph) {
  const Uses uses(graph);
  const Values& inputs = graph.inputs();
  std::vector<std::optional<size_t>> found;
  for (const Output& output : graph.outputs()) {
    const Value cache = output.value.is(Op::update) ? output.value.input(0) : Value();
    const bool is_in_place = cache && cache.is(Op::input) && uses.count(cache) == 1;
    found.emplace_back();
    if (is_in_place) found.back() = std::ranges::find(inputs, cache) - inputs.begin();
  }
  return found;
}

}  // namespace tk
