#pragma once

#include "boundary/reporter.h"
#include "kiln/trt/runtime_config.h"
#include "runtime/context.h"

namespace tk::api {

using AllocationStrategy = nv::ExecutionContextAllocationStrategy;

std::unique_ptr<nv::IRuntimeConfig> make_runtime_config(
    const Reporter& creator, AllocationStrategy allocation = AllocationStrategy::kSTATIC);

/// What the config asks for at this moment.
ContextOptions context_options_of(const nv::IRuntimeConfig& config);

}  // namespace tk::api
