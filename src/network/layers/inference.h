#pragma once

#include <memory>

#include "ir/graph.h"
#include "network/network.h"

namespace tk {

/// The types of a network's tensors while it is being put together. Each node is lowered once, so
/// asking after each new layer costs no more than asking at the end. Loops and conditionals need
/// not be complete.
///
/// Nodes may be added to the network. After any other edit but those that `forget` accepts, this
/// object is out of date.
class TypeInference {
 public:
  explicit TypeInference(const Network& network);
  ~TypeInference();

  /// Of a top-level tensor, as the caller would get it. Valid until the next edit.
  const Type& type_of(NetworkTensor& tensor);
  /// For a node that has changed. False if its results have been used.
  bool forget(const NetworkNode& node);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tk
