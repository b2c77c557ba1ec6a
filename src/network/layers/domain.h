#pragma once

// TensorRT's layers as nodes. A setting that is an enum there is an integer attribute with the same
// value, and an element type is its name.

#include <cstdint>

namespace tk {

struct OperatorGroup;

constexpr const char* kLayerDomain = "tensorkiln.layers";
OperatorGroup layer_operators();

/// The axis that a layer works along unless it is told another: C of [..., C, H, W].
constexpr int64_t default_channel_axis(int64_t rank) { return rank > 3 ? rank - 3 : 0; }

struct ActivationParameters {
  double alpha = 0;
  double beta = 0;
};
ActivationParameters default_activation_parameters(int64_t operation);

}  // namespace tk
