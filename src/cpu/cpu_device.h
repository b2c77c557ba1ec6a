#pragma once

#include "runtime/device.h"

namespace tk {

std::shared_ptr<Device> open_cpu_device(const DeviceOptions& options);

}  // namespace tk
