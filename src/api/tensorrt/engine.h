#pragma once

#include "boundary/reporter.h"
#include "kiln/trt/engine.h"
#include "runtime/engine.h"

namespace tk::api {

nv::ICudaEngine* new_engine(std::shared_ptr<const Engine> engine, const Reporter& creator);

const std::shared_ptr<const Engine>& engine_of(const nv::ICudaEngine& engine);

/// The position of the first tensor of that name: any for `kNONE`, else an input or an output.
/// Fails with the names that there are.
int port_named(const Engine& engine, const char* name,
               nv::TensorIOMode mode = nv::TensorIOMode::kNONE);

}  // namespace tk::api
