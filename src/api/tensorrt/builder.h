#pragma once

#include "boundary/reporter.h"
#include "kiln/trt/builder.h"

namespace tk::api {

nv::IBuilder* new_builder(nv::ILogger& logger);

}  // namespace tk::api
