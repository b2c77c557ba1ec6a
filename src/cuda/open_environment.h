#pragma once

#include "cuda/driver/environment.h"

namespace tk::cuda {

/// Opens a GPU as the compiler and the options let us use it. KILN_ARCH=8.6 gives it the tactics
/// and the limits of that row of the table of architectures.
Environment open_environment(std::optional<int> ordinal, const DeviceOptions& options);
/// The part of that which does not depend on options.
Gpu usable(Gpu gpu);

}  // namespace tk::cuda
