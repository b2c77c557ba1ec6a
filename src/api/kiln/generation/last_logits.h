#pragma once

#include "kiln/tensor.h"
#include "network/network.h"

namespace tk::generation {

/// Adds the last position's likeliest token, the same in `id_type` and its logit, as [batch, 1, 1],
/// and all its logits, as float32[batch, 1, vocabulary]. Where it can, it picks that position
/// before the model's head, so that the other positions' logits are never computed.
NetworkTensors last_logits(Network& network, NetworkTensor& logits, kiln::DataType id_type);

}  // namespace tk::generation
