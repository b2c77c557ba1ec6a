#include "builder/network_structure.h"

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_map>

#include "base/hash.h"
#include "network/schedule.h"

namespace tk {
namespace {

uint64_t hash_of(int64_t value) { return static_cast<uint64_t>(value); }
uint64_t hash_of(double value) { return std::bit_cast<uint64_t>(value); }
uint64_t hash_of(std::string_view text) { return digest(text).low; }
uint64_t hash_of(const AttributeReference& reference) { return hash_of(reference.name); }

template <class T>
uint64_t hash_of(const std::vector<T>& items) {
  uint64_t hash = items.size();
  for (const T& item : items) hash = hash_combine(hash, hash_of(item));
  return hash;
}

uint64_t hash_of(const Tensor& tensor) {
  const uint64_t type = hash_combine(hash_of(to_string(tensor.dtype())), hash_of(tensor.shape()));
  return hash_combine(type, hash_of(tensor.bytes().view()));
}

/// A refit treats it as weights, under the name of its output.
bool is_literal(const NetworkNode& node) {
  return node.op_type == "Constant" && node.domain.empty() && node.attributes.contains("value");
}

class PartLister {
 public:
  explicit PartLister(const Network& network) : network_(network) {}

  std::vector<NetworkPart> run() && {
    visit_nodes(network_.main());
    for (const NetworkTensor* output : network_.outputs()) {
      add_output(output->name, of_tensor(output));
    }
    // From a list, since calls may nest deeper than the stack, or without end.
    for (size_t i = 0; i < calls_.size(); ++i) {
      const Function& function = *network_.find_function(*calls_[i]);
      const uint64_t body = of_block(*function.body);
      add_output(calls_[i]->op_type, hash_combine(body, of_attributes(function.defaults)));
    }
    return std::move(parts_);
  }

 private:
  void add_output(const std::string& name, uint64_t value) {
    parts_.push_back({hash_combine(hash_of(name), value), nullptr, name});
  }

  uint64_t of_tensor(const NetworkTensor* tensor) const {
    if (!tensor) return 0;
    const auto computed = tensors_.find(tensor);
    return computed != tensors_.end() ? computed->second : hash_of(tensor->name);
  }

  uint64_t of_block(const Block& block) {
    ++depth_;
    for (size_t i = 0; i < block.inputs.size(); ++i) {
      tensors_[block.inputs[i]] = hash_combine(depth_, i);
    }
    visit_nodes(block);
    --depth_;
    uint64_t hash = block.inputs.size();
    for (const NetworkTensor* output : block.outputs) hash = hash_combine(hash, of_tensor(output));
    return hash;
  }

  uint64_t of_attributes(const NetworkAttributes& attributes) {
    const auto of_value = [&]<class T>(const T& value) -> uint64_t {
      if constexpr (std::is_same_v<T, const Block*>) {
        return of_block(*value);
      } else if constexpr (requires { hash_of(value); }) {
        return hash_of(value);
      } else {
        return 0;
      }
    };
    uint64_t hash = 0;
    for (const auto& [name, value] : attributes) {
      if (std::holds_alternative<OpaqueAttribute>(value)) continue;
      hash = hash_combine(hash_combine(hash, hash_of(name)), std::visit(of_value, value));
    }
    return hash;
  }

  void visit_nodes(const Block& block) {
    for (const NetworkNode* node : schedule(block, block.outputs)) {
      if (is_literal(*node)) continue;
      // Not the domain, which says otherwise once a plugin is found for the node.
      uint64_t hash = hash_combine(hash_of(node->op_type), node->opset);
      hash = hash_combine(hash, of_attributes(node->attributes));
      for (const NetworkTensor* input : node->inputs) hash = hash_combine(hash, of_tensor(input));
      for (size_t i = 0; i < node->outputs.size(); ++i) {
        if (node->outputs[i]) tensors_[node->outputs[i]] = hash_combine(hash, i);
      }
      parts_.push_back({hash, node});
      const Function* const function = network_.find_function(*node);
      if (function && called_.insert(function).second) calls_.push_back(node);
    }
  }

  const Network& network_;
  std::unordered_map<const NetworkTensor*, uint64_t> tensors_;
  std::set<const Function*> called_;
  std::vector<const NetworkNode*> calls_;  ///< One for each of those.
  std::vector<NetworkPart> parts_;
  uint64_t depth_ = 0;
};

}  // namespace

std::vector<NetworkPart> list_parts(const Network& network) { return PartLister(network).run(); }

std::vector<uint64_t> structure_of(const Network& network) {
  std::set<uint64_t> digests;
  for (const NetworkPart& part : list_parts(network)) digests.insert(part.digest);
  return {digests.begin(), digests.end()};
}

}  // namespace tk
