#include "network/layers/inference.h"

#include <unordered_map>
#include <unordered_set>

#include "network/call.h"
#include "network/layers/domain.h"
#include "network/lower.h"
#include "network/schedule.h"

namespace tk {

struct TypeInference::State {
  explicit State(const Network& model) : network(model) {
    scope.lower({.inputs = network.inputs()}, lower_inputs(network, {}, region.graph()), {});
  }

  /// The nodes that `tensor` needs and that have not been lowered. `seen` gets the network's own.
  std::vector<NetworkNode*> missing_for(NetworkTensor& tensor,
                                        std::unordered_set<const NetworkNode*>& seen) {
    for (; indexed < network.nodes().size(); ++indexed) {
      NetworkNode* const node = network.nodes()[indexed];
      for (const NetworkTensor* output : node->outputs) producers[output] = node;
    }
    producers.erase(nullptr);
    std::vector<NetworkNode*> missing;
    for (NetworkTensors pending = {&tensor}; !pending.empty();) {
      const auto producer = producers.find(pending.back());
      pending.pop_back();
      if (producer == producers.end()) continue;
      NetworkNode* node = producer->second;
      if (lowered.contains(node) || !seen.insert(node).second) continue;
      if (node->op_type == "Recurrence" && node->domain == kLayerDomain) {
        // Its type is that of its first value, and its next one would close a cycle.
        node = &copies.new_node(*node);
        node->inputs.resize(1);
      }
      missing.push_back(node);
      for (NetworkTensor* read : reads_of(*node)) {
        pending.push_back(read);
        used.insert(read);
      }
    }
    return missing;
  }

  const Network& network;
  Region region{ShapeArithmetic::InputRanges()};
  Scope scope{network, region, PrecisionConstraints::ignore};
  Network copies;
  size_t indexed = 0;
  std::unordered_map<const NetworkTensor*, NetworkNode*> producers;
  std::unordered_set<const NetworkNode*> lowered;
  std::unordered_set<const NetworkTensor*> used;
  std::unordered_map<const NetworkTensor*, Type> types;
};

TypeInference::TypeInference(const Network& network) : state_(std::make_unique<State>(network)) {}
TypeInference::~TypeInference() = default;

const Type& TypeInference::type_of(NetworkTensor& tensor) {
  State& s = *state_;
  std::unordered_set<const NetworkNode*> seen;
  const Operand result = s.scope.lower({.nodes = s.missing_for(tensor, seen)}, {}, {&tensor}).at(0);
  s.lowered.merge(seen);
  const auto* value = std::get_if<Value>(&result);
  if (value == nullptr) {
    fail(Fault::unsupported, "'{}' is not a tensor but {}", tensor.name, describe(result));
  }
  return s.types[&tensor] = {tensor.io_dtype.value_or(value->dtype()), value->shape()};
}

bool TypeInference::forget(const NetworkNode& node) {
  if (state_->lowered.erase(&node) == 0) return true;
  for (const NetworkTensor* output : node.outputs) {
    if (output != nullptr && state_->used.contains(output)) return false;
  }
  return true;
}

}  // namespace tk
