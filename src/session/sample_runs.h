#pragma once

#include "analysis/runs.h"
#include "kiln/tensor.h"
#include "runtime/context.h"
#include "session/device_choice.h"

namespace tk::api {

/// As `from_public`, but the result keeps the data alive.
Tensor shared_from_public(const kiln::Tensor& tensor);

/// Runs engines on the chosen device for an analysis. A failure names the sample.
analysis::Loader make_loader(const DeviceChoice& choice, const DeviceOptions& options,
                             ContextOptions context = {}, bool allows_host_code = false);

}  // namespace tk::api
