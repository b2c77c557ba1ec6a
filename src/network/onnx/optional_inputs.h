#pragma once

// From IR version 4 on, an initializer that is also an input of the graph is only that input's
// default. It is read as a weight, so a run that gives it needs another engine.

#include "network/network.h"

namespace tk {

/// As they are declared in `model`, which `network` was read from.
std::vector<NetworkTensor> optional_inputs(const Bytes& model, const Network& network);

/// Makes one of those the network's last input, in place of its weights.
void make_required(const NetworkTensor& declared, Network& network);

}  // namespace tk
