#pragma once

#include <functional>

#include "network/network.h"
#include "network/operand.h"

namespace tk {

struct LowerOptions {
  /// By input name, a range for each of its dimensions; those of static dimensions are not read.
  /// A dynamic dimension whose range is one value becomes a constant, and one with no range may
  /// take any size. Dimensions that share a name take the intersection of their ranges.
  std::map<std::string, std::vector<Range>> dimensions;
  /// By input name, a range for each element of a shape input: one whose values decide sizes.
  std::map<std::string, std::vector<Range>> values;
  /// If set, it gives the weights to use for a tensor, or null for whatever the network says.
  std::function<const Tensor*(const NetworkTensor&)> weights;
  PrecisionConstraints constraints = PrecisionConstraints::prefer;
};

/// A top-level tensor, and what it became.
struct LoweredTensor {
  const NetworkTensor* tensor;
  Value value;
};
using LoweredTensors = std::vector<LoweredTensor>;

/// The primitives that compute the network's outputs, with its inputs and outputs in order and by
/// name. The network is not changed and its weights are shared, not copied. Nodes that no output
/// needs are left out, but the graph may hold primitives that nothing reads. `tensors`, if given,
/// gets the inputs and the results of the nodes.
std::shared_ptr<Graph> lower(const Network& network, const LowerOptions& options = {},
                             LoweredTensors* tensors = nullptr);

/// The first step of `lower`: adds the inputs to `graph`, and gives them in the model's own types.
Operands lower_inputs(const Network& network, const LowerOptions& options, Graph& graph);

/// The types of top-level tensors, from lowering only what they need.
std::vector<Type> infer_types(const Network& network, const NetworkTensors& tensors,
                              const LowerOptions& options = {});

struct UnsupportedNode {
  const NetworkNode* node;
  int position;  ///< In `Network::nodes()`, of the node or of the one whose body holds it.
  std::string reason;
};
/// Every node that the outputs need and that has no lowering. `lower` fails with this whole list.
std::vector<UnsupportedNode> find_unsupported(const Network& network);

/// Whether some version of the operator is lowered, in any domain.
bool supports_operator(std::string_view op_type);

/// The operator table as the Markdown of docs/operators.md.
std::string describe_operators();

}  // namespace tk
