#pragma once

#include <span>

#include "kiln/inspect.h"
#include "runtime/engine.h"

namespace tk::api {

/// Follows the tensors from layer to layer, and across the host's steps. `layers` are a context's,
/// and `inspection` has an entry for each. Fills in their tensors and parents, the outputs'
/// producers and the arena.
void trace_dataflow(const Engine& engine, std::span<const Layer> layers,
                    kiln::Inspection& inspection);

}  // namespace tk::api
