#pragma once

#include <unordered_map>

#include "builder/network_weights.h"
#include "format/engine_file.h"

namespace tk {

/// Follows a network's weights through one refittable build.
class WeightTracker {
 public:
  WeightTracker(const Network& network, RefitMode mode);

  /// What lowering is to use for a tensor, or null if it is not one of the weights.
  const Tensor* lower(const NetworkTensor& tensor);
  /// How the constants of the optimized graph follow from the weights.
  std::shared_ptr<RefitTable> finish(const Graph& graph, const Log& log);

 private:
  RefitMode mode_;
  std::vector<NetworkWeights> weights_;  ///< With a derivation on each value that is followed.
  std::vector<bool> is_lowered_;
  /// The position in `weights_`, and the value in the tensor's own shape.
  std::unordered_map<const NetworkTensor*, std::pair<int, Tensor>> tensors_;
};

}  // namespace tk
