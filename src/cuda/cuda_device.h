#pragma once

#include <optional>

#include "runtime/device.h"

namespace tk {

/// Opens GPU `ordinal`; without one, the GPU of the caller's current context, or else the first.
/// Fails with `Fault::device` and the reason where there is no usable driver, GPU or NVRTC.
std::shared_ptr<Device> open_cuda_device(std::optional<int> ordinal, const DeviceOptions& options);

}  // namespace tk
