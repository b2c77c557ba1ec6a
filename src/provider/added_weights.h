#pragma once

#include <string>
#include <unordered_map>

#include "provider/graph.h"

namespace provider {

/// Which weights a program has replaced by `AddInitializer`. A graph shows a provider the model's
/// own all the same: ONNX Runtime puts the others in their place only among the inputs of a run.
class AddedWeights {
 public:
  explicit AddedWeights(const ort::SessionOptions* session);

  /// Those of the values that are constants, and were replaced.
  Values among(Values values);
  /// Those that the node's branches or body hold, which no run passes.
  Values inside(const ort::Node* node);

 private:
  bool has(const std::string& name);

  ort::OwnedSessionOptions options_;  ///< A copy, which questions spoil.
  float zero_ = 0;
  ort::OwnedValue scalar_;
  std::unordered_map<std::string, bool> answers_;
};

}  // namespace provider
