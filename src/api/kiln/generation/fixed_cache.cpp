#include "api/kiln/generation/fixed_cache.h"

#include <algorithm>
#include <map>

#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk::generation {
namespace {

constexpr int64_t kSlotAxis = 2;

bool appends_to_input(Value present, const Uses& uses) {
  if (!present.is(Op::concat) || present.attributes().integer("axis") != kSlotAxis ||
      present.node().inputs.size() != 2) {
    return false;
  }
  const Value past = present.input(0);
  return past.is(Op::input) && uses.count(past) == 1 && can_update(past.dtype());
}

/// Whether every reader of the tensor `accepts` it, given its position among the reader's inputs.
bool all_readers(const Block& block, const NetworkTensor& tensor,
                 const std::function<bool(const NetworkNode&, size_t)>& accepts) {
  for (const NetworkNode* node : block.nodes) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i] == &tensor && !accepts(*node, i)) return false;
    }
    for (const auto& [name, attribute] : node->attributes) {
      const auto* inner = std::get_if<const Block*>(&attribute);
      if (inner && (std::ranges::count((*inner)->outputs, &tensor) > 0 ||
                    !all_readers(**inner, tensor, accepts)))
        return false;
    }
  }
  return true;
}

bool is_only_passed_on(const Network& network, const NetworkTensor& tensor) {
  return all_readers(network.main(), tensor, [&](const NetworkNode& node, size_t /*position*/) {
    return node.op_type == "Identity" && is_only_passed_on(network, *node.outputs.at(0));
  });
}

/// Whether a size serves only as `GroupQueryAttention`'s bound on the lengths.
bool is_only_a_bound(const Network& network, const NetworkTensor& size) {
  return all_readers(network.main(), size, [&](const NetworkNode& node, size_t position) {
    if (node.op_type == "GroupQueryAttention") return position == 6;
    return (node.op_type == "Gather" || node.op_type == "Cast") && position == 0 &&
           is_only_a_bound(network, *node.outputs.at(0));
  });
}

}  // namespace

std::shared_ptr<Graph> append_in_place(const Graph& lowered, size_t count) {
  const std::shared_ptr<Graph> graph =
      rewrite(lowered, [](const Node&, Rewriter&) { return Value(); });
  const Uses uses(*graph);
  std::map<int, Value> updates;  // By the id of a present.
  std::vector<bool> is_past(graph->value_count());
  Shape used = {0};
  for (const Output& present : std::span(graph->outputs()).first(count)) {
    if (!appends_to_input(present.value, uses)) return nullptr;
    const Value past = present.value.input(0);
    is_past[past.id()] = true;
    if (std::ranges::count(used, past.dim(kSlotAxis)) == 0) used.push_back(past.dim(kSlotAxis));
  }

  const std::shared_ptr<Graph> result = graph->relative();
  const Dim capacity = result->new_symbol("capacity");
  Values copies(graph->value_count());
  for (const Value input : graph->inputs()) {
    Type type = input.type();
    if (is_past[input.id()]) type.shape[kSlotAxis] = capacity;
    copies[input.id()] = result->add_input(input.attributes().text("name"), type);
  }
  result->add_input(std::string(kUsedSlots), {DType::u8, used});
  for (const Requirement& requirement : graph->requirements()) {
    result->set_origin(requirement.origin);
    result->require(requirement.holds, requirement.message, requirement.values);
  }
  for (const Node* node : graph->nodes()) {
    if (node->op == Op::input) continue;
    result->set_origin(node->origin);
    Values inputs;
    for (const Value input : node->inputs) inputs.push_back(copies[input.id()]);
    if (node->op == Op::concat && is_past[node->inputs[0].id()]) {
      const Value start = dims_tensor(*result, {node->inputs[0].dim(kSlotAxis)}, {1});
      const Value cache = updates[node->first_value] =
          update(inputs[0], inputs[1], start, kSlotAxis);
      copies[node->first_value] = slice_axis(cache, kSlotAxis, 0, node->result().dim(kSlotAxis));
    } else {
      std::ranges::copy(result->add(node->op, inputs, node->attributes).results(),
                        copies.begin() + node->first_value);
    }
  }
  for (const auto& [name, value, rank] : graph->outputs())
    result->add_output(
        name, updates.contains(value.id()) ? updates[value.id()] : copies[value.id()], rank);
  return result;
}

bool ignores_capacity(const Network& network, const NetworkTensor& past) {
  return all_readers(network.main(), past, [&](const NetworkNode& node, size_t position) {
    if (node.op_type != "GroupQueryAttention" || (position != 3 && position != 4)) return false;
    const size_t present = position - 2;
    return present < node.outputs.size() && node.outputs[present] &&
           is_only_passed_on(network, *node.outputs[present]);
  });
}

bool only_counts_mask(const Network& network, const NetworkTensor& mask) {
  if (mask.dtype != DType::i64 && mask.dtype != DType::i32) return false;
  return all_readers(network.main(), mask, [&](const NetworkNode& node, size_t /*position*/) {
    return node.op_type == "ReduceSum" ||
           (node.op_type == "Shape" && is_only_a_bound(network, *node.outputs.at(0)));
  });
}

}  // namespace tk::generation
