#include "builder/network_weights.h"

#include <array>
#include <set>
#include <unordered_map>

#include "base/text.h"
#include "network/schedule.h"

namespace tk {
namespace {

/// The values of `nvinfer1::WeightsRole`.
enum Role : uint8_t { kKernel, kBias, kShift, kScale, kConstant, kAny };

constexpr auto kRoleNames =
    std::to_array<std::string_view>({"KERNEL", "BIAS", "SHIFT", "SCALE", "CONSTANT", "ANY"});
static_assert(static_cast<int>(LayerRole::other) - 1 == kAny);

/// For ONNX as TensorRT's parser has it: a convolution holds its own weights, and each other
/// initializer is a constant layer of its own name.
WeightsUse use_of(const NetworkNode& node, size_t input, const NetworkTensor& tensor) {
  if (tensor.role != LayerRole::none) return {node.name, static_cast<int>(tensor.role) - 1};
  const bool convolves = node.op_type == "Conv" || node.op_type == "ConvTranspose";
  if (convolves && input > 0) return {node.name, input == 1 ? kKernel : kBias};
  return {tensor.name, kConstant};
}

std::string name_of(const NetworkTensor& tensor, const WeightsUse& use) {
  if (!tensor.weights_name.empty()) return tensor.weights_name;
  return tensor.name.empty() ? str("{} {}", use.layer, kRoleNames[use.role]) : tensor.name;
}

const Tensor* literal_of(const NetworkNode& node) {
  if (node.op_type != "Constant" || !node.domain.empty()) return nullptr;
  const auto found = node.attributes.find("value");
  if (found == node.attributes.end() || node.outputs.empty() || !node.outputs[0]) return nullptr;
  return std::get_if<Tensor>(&found->second);
}

class Lister {
 public:
  explicit Lister(const Network& network) : network_(network), blocks_{&network.main()} {}

  std::vector<NetworkWeights> run() && {
    for (size_t i = 0; i < blocks_.size(); ++i) {
      for (const NetworkNode* node : blocks_[i]->nodes) visit(*node);
      for (const NetworkTensor* output : blocks_[i]->outputs) {
        if (output && output->weights) add(*output, *output->weights, {output->name, kConstant});
      }
    }
    return std::move(found_);
  }

 private:
  void visit(const NetworkNode& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const NetworkTensor* input = node.inputs[i];
      if (input && input->weights) add(*input, *input->weights, use_of(node, i, *input));
    }
    if (const Tensor* literal = literal_of(node)) {
      add(*node.outputs[0], *literal, {node.name, kConstant}).is_literal = true;
    }
    std::vector<const Block*> inner = blocks_of(node);
    if (const Function* function = network_.find_function(node)) inner.push_back(function->body);
    for (const Block* block : inner) {
      if (seen_.insert(block).second) blocks_.push_back(block);
    }
  }

  NetworkWeights& add(const NetworkTensor& tensor, const Tensor& value, WeightsUse use) {
    const std::string name = name_of(tensor, use);
    const Bytes& bytes = value.bytes();
    const auto [position, is_new] =
        positions_.try_emplace({name, bytes.data(), bytes.size(), value.dtype()}, found_.size());
    if (is_new) {
      found_.push_back({.description = {.name = unique(name),
                                        .dtype = value.dtype(),
                                        .shape = value.shape(),
                                        .is_from_onnx = tensor.role == LayerRole::none},
                        .value = value});
    }
    NetworkWeights& weights = found_[position->second];
    weights.tensors.try_emplace(&tensor, value.shape());
    weights.is_marked = weights.is_marked || tensor.is_refittable;
    if (uses_.emplace(position->second, use.layer, use.role).second) {
      weights.description.uses.push_back(std::move(use));
    }
    return weights;
  }

  std::string unique(const std::string& name) {
    const int count = ++counts_[name];
    return count == 1 ? name : unique(str("{}#{}", name, count));
  }

  const Network& network_;
  std::vector<const Block*> blocks_;
  std::set<const Block*> seen_;
  std::vector<NetworkWeights> found_;
  std::map<std::tuple<std::string, const void*, size_t, DType>, size_t> positions_;
  std::set<std::tuple<size_t, std::string, int>> uses_;
  std::unordered_map<std::string, int> counts_;
};

}  // namespace

std::vector<NetworkWeights> list_weights(const Network& network) { return Lister(network).run(); }

}  // namespace tk
