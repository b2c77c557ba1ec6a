#pragma once

#include "cpu/schedule.h"
#include "runtime/device.h"

namespace tk::cpu {

std::unique_ptr<Module> make_module(Schedule schedule, int threads);

/// Calls `work` and gives the milliseconds that it took.
float milliseconds(const std::function<void()>& work);

}  // namespace tk::cpu
