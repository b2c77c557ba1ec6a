#include "network/clamped_ends.h"

#include <algorithm>
#include <unordered_set>

namespace tk {
namespace {

/// Only these symbols are sure to have the same ids in the next lowering.
bool follows_from_inputs(const Graph& graph, const Dim& dim) {
  int last = -1;
  for (const Value input : graph.inputs()) {
    for (const Dim& size : input.shape()) last = std::max(last, size.symbol_id().value_or(-1));
  }
  bool follows = true;
  for_each_variable(dim, [&](const Atom& symbol) { follows = follows && symbol.id <= last; });
  return follows;
}

}  // namespace

Dim ClampedEnds::clamp(Graph& graph, const Dim& end, const Dim& size) {
  Dim clamped = min(end, size);
  if (clamped == end || clamped == size || !size.is_constant() || size.value() <= 1) return clamped;
  const Clamp both = {end, size};
  if (std::find(fitting_.begin(), fitting_.end(), both) == fitting_.end()) {
    seen_.push_back(both);
    return clamped;
  }
  graph.require(less_equal(end, size), "{} positions are asked for, but the model has only {}",
                {end, size});
  return end;
}

bool ClampedEnds::learn_from(const Graph& graph) {
  std::unordered_set<Dim, DimHash> required;
  for (const Requirement& requirement : graph.requirements()) required.insert(requirement.holds);
  for (const Clamp& both : seen_) {
    const Dim clamped = min(both.end, both.size);
    const Dim is_same = equal(clamped, both.end);
    const Dim broadcasts = max(is_same, equal(clamped, 1));
    if (required.erase(is_same) + required.erase(broadcasts) > 0 &&
        follows_from_inputs(graph, both.end)) {
      fitting_.push_back(both);
    }
  }
  return !fitting_.empty();
}

}  // namespace tk
