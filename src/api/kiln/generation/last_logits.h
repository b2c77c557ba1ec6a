#pragma once

#include "network/network.h"

namespace tk::generation {

/// Adds the logits of the last position, as float32[batch, 1, vocabulary]. Where it can, it picks
/// that position before the model's head, so that the other positions' logits are never computed.
NetworkTensor& last_logits(Network& network, NetworkTensor& logits);

}  // namespace tk::generation
