#pragma once

#include <array>
#include <cstdint>

#include "emulator/device/machine.cuh"

namespace tk::emulator {

constexpr int kWarpSize = 32;

/// Each lane's call, or null for a lane that takes no part.
using WarpCalls = std::array<kiln_emulator::WarpCall*, kWarpSize>;

/// Carries out one instruction for a warp, as the PTX manual describes it.
void execute(kiln_emulator::WarpOp op, const WarpCalls& calls);

float from_f16(uint16_t bits);

}  // namespace tk::emulator
