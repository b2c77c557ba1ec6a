#pragma once

// Loading and running engines through TensorRT's API.

#include "NvInferLegacyDims.h"
#include "NvInferRuntimeCommon.h"
#include "kiln/trt/engine.h"
#include "kiln/trt/execution_context.h"
#include "kiln/trt/optimization_profile.h"
#include "kiln/trt/refitter.h"
#include "kiln/trt/runtime.h"
#include "kiln/trt/runtime_config.h"
