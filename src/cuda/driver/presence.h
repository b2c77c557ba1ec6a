#pragma once

// What can be asked of a driver that is too old for `driver()`.

namespace tk::cuda {

/// As `cuDriverGetVersion` counts.
constexpr int kOldestDriver = 12'030;

/// Whether a program can have memory on a GPU, whether or not we can run there.
bool driver_sees_gpu();

}  // namespace tk::cuda
