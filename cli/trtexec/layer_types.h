#pragma once

#include "flags.h"

namespace cli::trtexec {

/// Applies --layerPrecisions and --layerOutputTypes. A layer's own name counts before any pattern,
/// and otherwise the last entry that matches. Patterns pass over layers that give no real numbers.
void set_layer_types(nvinfer1::INetworkDefinition& network, const Settings& settings);

}  // namespace cli::trtexec
