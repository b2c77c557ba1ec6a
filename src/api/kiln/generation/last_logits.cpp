#include "api/kiln/generation/last_logits.h"

#include <algorithm>

namespace tk::generation {
namespace {

/// A head ends in a few of these at most: a cast, a bias, a scale or a soft cap.
constexpr int kMostElementwise = 8;

const NetworkNode* producer_of(const Network& network, const NetworkTensor* tensor) {
  for (const NetworkNode* node : network.nodes()) {
    if (std::ranges::count(node->outputs, tensor) > 0) return node;
  }
  return nullptr;
}

bool is_one_of(const NetworkNode& node, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, node.op_type) > 0 && !node.inputs.empty() && node.inputs[0];
}

/// The input of an elementwise node that is not a constant, if it has just one.
std::optional<size_t> varying_input(const Network& network, const NetworkNode& node) {
  if (!is_one_of(node, {"Add", "Cast", "Div", "Identity", "Mul", "Tanh"})) return std::nullopt;
  std::optional<size_t> found;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.inputs[i] || node.inputs[i]->weights) continue;
    const NetworkNode* producer = producer_of(network, node.inputs[i]);
    if (producer && producer->op_type == "Constant") continue;
    if (found) return std::nullopt;
    found = i;
  }
  return found;
}

NetworkTensor& add(Network& network, NetworkNode node, const std::string& output) {
  NetworkTensor& result = network.new_tensor(output);
  node.outputs = {&result};
  network.add_node(std::move(node));
  return result;
}

NetworkTensor& pick_last(Network& network, NetworkTensor& x) {
  NetworkTensor& index = network.new_tensor("last_position");
  index.weights = Tensor::of_integers(DType::i64, {1}, {-1});
  index.dtype = DType::i64;
  index.shape = Extents{{.size = 1}};
  return add(network,
             {.name = "last_position",
              .op_type = "Gather",
              .opset = 13,
              .attributes = {{"axis", int64_t{-2}}},
              .inputs = {&x, &index}},
             x.name + ".last");
}

/// Copies the nodes that it passes, since something else may read all their positions.
NetworkTensor& last_of(Network& network, NetworkTensor& x, int depth) {
  const NetworkNode* producer = producer_of(network, &x);
  if (!producer || depth > kMostElementwise) return pick_last(network, x);
  NetworkNode copy = *producer;
  if (is_one_of(copy, {"MatMul", "MatMulNBits"})) {
    copy.inputs[0] = &pick_last(network, *copy.inputs[0]);
  } else if (const std::optional<size_t> input = varying_input(network, copy)) {
    copy.inputs[*input] = &last_of(network, *copy.inputs[*input], depth + 1);
  } else {
    return pick_last(network, x);
  }
  return add(network, std::move(copy), x.name + ".last");
}

}  // namespace

NetworkTensors last_logits(Network& network, NetworkTensor& logits, kiln::DataType id_type) {
  const auto apply = [&](const std::string& name, NetworkNode node) {
    node.name = name;
    node.opset = 13;
    return &add(network, std::move(node), name);
  };
  NetworkTensor* last =
      apply("last_logits", {.op_type = "Cast",
                            .attributes = {{"to", static_cast<int64_t>(kiln::DataType::float32)}},
                            .inputs = {&last_of(network, logits, 0)}});
  NetworkTensor* token =
      apply("likeliest_token",
            {.op_type = "ArgMax", .attributes = {{"axis", int64_t{-1}}}, .inputs = {last}});
  NetworkTensor* logit = apply("greatest_logit", {.op_type = "GatherElements",
                                                  .attributes = {{"axis", int64_t{-1}}},
                                                  .inputs = {last, token}});
  NetworkTensor* id = apply("next_id", {.op_type = "Cast",
                                        .attributes = {{"to", static_cast<int64_t>(id_type)}},
                                        .inputs = {token}});
  return {token, id, logit, last};
}

}  // namespace tk::generation
