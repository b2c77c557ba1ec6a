#pragma once

#include "network/network.h"

namespace tk {

/// The nodes of `block` that `wanted` needs, each after those that it reads from, and otherwise in
/// the block's own order. Fails on a cycle.
std::vector<const NetworkNode*> schedule(const Block& block, const NetworkTensors& wanted);

/// What a node reads, through its blocks too. It may hold nulls, and a tensor more than once.
NetworkTensors reads_of(const NetworkNode& node);

/// The blocks among a node's attributes.
std::vector<const Block*> blocks_of(const NetworkNode& node);

}  // namespace tk
