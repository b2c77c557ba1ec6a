#pragma once

#include "NvInferRuntimeBase.h"
#include "kiln/trt/allocators.h"
