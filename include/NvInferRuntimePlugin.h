#pragma once

#include "NvInferRuntimeBase.h"
#include "kiln/trt/plugin_v2.h"
#include "kiln/trt/plugin_v3.h"
