#pragma once

// Building, loading and running engines through TensorRT's API.

#include "NvInferRuntime.h"
#include "kiln/trt/builder.h"
#include "kiln/trt/builder_config.h"
#include "kiln/trt/calibrator.h"
#include "kiln/trt/network.h"
#include "kiln/trt/plugin_layers.h"
