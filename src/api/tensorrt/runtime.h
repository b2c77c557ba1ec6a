#pragma once

#include "boundary/reporter.h"
#include "kiln/trt/runtime.h"

namespace tk::api {

nv::IRuntime* new_runtime(nv::ILogger& logger);

}  // namespace tk::api
