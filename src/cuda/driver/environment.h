#pragma once

#include "cuda/driver/gpu.h"
#include "cuda/driver/turns.h"
#include "runtime/device.h"

namespace tk::cuda {

/// What the parts of one CUDA device share.
struct Environment {
  std::shared_ptr<const Gpu> gpu;
  DeviceOptions options;  ///< With an allocator.
  /// Whether a kernel may start before the previous one ends. KILN_OVERLAP=0 turns it off.
  bool pdl = false;
  std::shared_ptr<Turns> turns = std::make_shared<Turns>();
};

}  // namespace tk::cuda
