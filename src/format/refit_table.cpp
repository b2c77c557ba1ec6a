#include "format/refit_table.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk {
namespace {

bool is_finite_half(const Tensor& tensor) {
  const uint16_t exponent = tensor.dtype() == DType::f16 ? 0x7c00 : 0x7f80;
  const std::byte* data = tensor.bytes().data();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, data + i * sizeof bits, sizeof bits);
    if ((bits & exponent) == exponent) return false;
  }
  return true;
}

void expect(bool holds, std::string_view rule) {
  if (!holds) fail(Fault::invalid_model, "its table for refitting is wrong: {}", rule);
}

}  // namespace

void check_refit_table(const RefitTable& table) {
  const Graph& recipes = *table.recipes;
  for (const Node* node : recipes.nodes()) {
    expect(!is_host_step(node->op) && node->types.size() == 1, "a recipe is not arithmetic");
    for_each_dim(*node, [](const Dim& dim) { expect(dim.is_constant(), "a size is a symbol"); });
  }
  expect(table.sources.size() == recipes.inputs().size() &&
             table.derived.size() == recipes.outputs().size(),
         "its lists differ in length");
  for (size_t i = 0; i < table.sources.size(); ++i) {
    const auto source = static_cast<size_t>(table.sources[i]);
    const Value input = recipes.inputs()[i];
    const size_t size = byte_size(input.dtype(), element_count(*constant_shape(input.shape())));
    expect(source < table.weights.size() && table.weights[source].is_listed &&
               table.weights[source].byte_size() == size,
           "a recipe does not fit its weights");
  }
  for (size_t i = 0; i < table.derived.size(); ++i) {
    const Type type = {table.derived[i].dtype(), to_shape(table.derived[i].shape())};
    expect(recipes.outputs()[i].value.type() == type, "a recipe does not fit its result");
  }
}

std::vector<const Node*> recipe_of(const RefitTable& table, size_t derived) {
  std::vector<const Node*> nodes = {&table.recipes->outputs()[derived].value.node()};
  std::set<const Node*> seen = {nodes[0]};
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Value input : nodes[i]->inputs) {
      if (seen.insert(&input.node()).second) nodes.push_back(&input.node());
    }
  }
  std::ranges::sort(nodes, {}, &Node::id);
  return nodes;
}

int source_of(const RefitTable& table, const Node& input) {
  const Values& inputs = table.recipes->inputs();
  return table.sources[std::ranges::lower_bound(inputs, input.first_value, {}, &Value::id) -
                       inputs.begin()];
}

std::optional<std::string> describe_overflow(const RefitTable& table, size_t derived,
                                             const Tensor& value) {
  if (!is_half(value.dtype()) || is_finite_half(value)) return std::nullopt;
  std::vector<std::string> names;
  for (const Node* node : recipe_of(table, derived)) {
    if (node->op != Op::input) continue;
    names.push_back(str("'{}'", table.weights[source_of(table, *node)].name));
  }
  return str(
      "the weights {} give values that are not finite in {}; if the model "
      "does not mean that, build it in a wider type",
      join(names), value.dtype());
}

}  // namespace tk
