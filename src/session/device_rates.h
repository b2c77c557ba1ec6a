#pragma once

// What a device achieves on work that suits it best.

#include "runtime/device.h"

namespace tk::api {

/// On a large tuned matmul with constant weights, which then stay on the device.
double measure_flops_per_second(Device& device, DType factors, const ProgramOptions& options);

/// Reads and writes together, over more memory than caches hold.
double measure_bytes_per_second(Device& device, const ProgramOptions& options);

}  // namespace tk::api
