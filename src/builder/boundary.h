#pragma once

// What a build settles about the tensors that the caller passes and gets.

#include "format/engine_file.h"
#include "network/network.h"

namespace tk {

/// Gives `file`, which has its graph, the network's shape outputs and a format for each input and
/// output: row-major if that is allowed, or else the allowed one of the lowest number that suits.
void settle_boundary(const Network& network, EngineFile& file);

/// Fails unless the profiles bound all the memory that a run takes, and a run never waits for data.
void require_bounded_memory(const EngineFile& file);

}  // namespace tk
