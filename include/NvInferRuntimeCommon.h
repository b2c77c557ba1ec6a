#pragma once

#include "NvInferRuntimeBase.h"
#include "kiln/trt/allocators.h"
#include "kiln/trt/plugin_registry.h"
