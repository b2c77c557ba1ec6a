#pragma once

#include <functional>
#include <vector>

#include "cuda/driver/gpu.h"

namespace tk::cuda {

/// Calls `enqueue` `count` times with an event between each two, waits, and gives the milliseconds
/// that the GPU spent on each. The GPU's context must be current.
std::vector<float> time_each(const std::shared_ptr<const Gpu>& gpu, CUstream stream, int count,
                             const std::function<void()>& enqueue);

}  // namespace tk::cuda
