#pragma once

#include "plan/arena.h"
#include "plan/plan.h"
#include "runtime/device.h"

namespace tk::cuda {

/// Fills in what the plan's group number `step` reads, writes and multiplies at these sizes.
void describe_work(const Plan& plan, size_t step, const Bindings& bindings, const ArenaPlan& arena,
                   Layer& layer);

}  // namespace tk::cuda
