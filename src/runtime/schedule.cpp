#include "runtime/schedule.h"

#include <algorithm>

#include "base/error.h"

namespace tk {

bool Expected::accept(int64_t actual, Bindings& bindings) const {
  if (!binds) return actual == bindings.evaluate(dim);
  // Ranges are symmetric, and models write the lowest int64 only to say "as low as there is".
  actual = std::max(actual, -Range::kUnbounded);
  const Atom& symbol = *dim.atom();
  if (actual < symbol.range.low || actual > symbol.range.high) return false;
  bindings.bind(symbol.id, actual);
  return true;
}

void Expected::refuse(int64_t actual, const Bindings& bindings, const Origin& origin) const {
  if (binds) {
    fail(Fault::invalid_argument, "{}: '{}' is {}, but must be {}", origin, dim, actual,
         describe_range(dim.range()));
  }
  fail(Fault::invalid_argument, "{}: a size is {} where {} is needed", origin, actual,
       bindings.evaluate(dim));
}

std::string describe_range(Range range) {
  if (range.low == range.high) return str("{}", range.low);
  if (range.high == Range::kUnbounded) return str("at least {}", range.low);
  if (range.low <= -Range::kUnbounded) return str("at most {}", range.high);
  return str("from {} to {}", range.low, range.high);
}

std::vector<Layer> list_layers(const Subgraph& subgraph,
                               const std::function<std::vector<Layer>(int stage)>& layers_of) {
  std::vector<Layer> layers;
  const auto append = [&](const std::vector<Layer>& more) {
    layers.insert(layers.end(), more.begin(), more.end());
  };
  for (const Step& step : subgraph.steps) {
    if (const Node* node = step.node) {
      layers.push_back({std::string(to_string(node->op)), "host", node->origin, node->types});
    }
    if (const auto* launch = std::get_if<Launch>(&step.action)) {
      for (Layer& layer : layers_of(launch->stage)) {
        layer.stage = launch->stage;
        layers.push_back(std::move(layer));
      }
    } else if (const auto* branch = std::get_if<Branch>(&step.action)) {
      append(list_layers(branch->then_subgraph, layers_of));
      append(list_layers(branch->else_subgraph, layers_of));
    } else if (const auto* loop = std::get_if<Loop>(&step.action)) {
      append(list_layers(loop->body, layers_of));
    }
  }
  return layers;
}

void check_requirements(std::span<const Requirement* const> requirements,
                        const Bindings& bindings) {
  for (const Requirement* requirement : requirements) {
    if (bindings.evaluate(requirement->holds) == 0) {
      fail(Fault::invalid_argument, "{}: {}", requirement->origin, explain(*requirement, bindings));
    }
  }
}

}  // namespace tk
