#pragma once

#include "boundary/reporter.h"
#include "kiln/trt/engine.h"
#include "kiln/trt/execution_context.h"
#include "runtime/context.h"

namespace tk::api {

/// It shares `engine`, and so goes on running should the caller delete `parent` first.
nv::IExecutionContext* new_execution_context(const nv::ICudaEngine& parent,
                                             std::shared_ptr<const Engine> engine,
                                             std::shared_ptr<nv::IRuntimeConfig> config,
                                             const Reporter& creator);

const Context& context_of(const nv::IExecutionContext& context);

}  // namespace tk::api
