#pragma once

#include "network/region.h"

namespace tk {

/// A loop or a conditional. Its boundary layers hold it as their attribute "construct".
struct Construct {
  std::string name;
};

/// The top level of a network, with the layers of each loop and conditional moved into the blocks
/// of one node. It shares the network's tensors and other nodes.
class NestedBlock {
 public:
  /// Fails if a construct is incomplete, or if one of `wanted` is inside one.
  NestedBlock(const Network& network, const NetworkTensors& wanted);

  const Block& block() const { return block_; }
  /// The wanted tensors, and then one for each assertion, which no output needs.
  const NetworkTensors& needed() const { return needed_; }

 private:
  Network parts_;
  Block block_;
  NetworkTensors needed_;
};

/// Takes what `needed` was lowered to, and drops all but the `wanted` first. An assertion about the
/// values of inputs would go with them, so the first output is made to depend on it.
void keep_assertions(Region& region, std::vector<Output>& results, size_t wanted);

}  // namespace tk
