#pragma once

#include "boundary/reporter.h"
#include "kiln/trt/engine.h"
#include "runtime/engine.h"

namespace tk::api {

nv::IEngineInspector* new_inspector(std::shared_ptr<const Engine> engine, const Reporter& creator);

nv::ProfilingVerbosity verbosity_of(const Engine& engine);
/// What TensorRT calls a fused layer: the names of its nodes, as in "conv1 + relu1".
std::string display_name(const Layer& layer);
/// The inspector's one line about it.
std::string layer_line(const Layer& layer, nv::ProfilingVerbosity verbosity);

}  // namespace tk::api
