#pragma once

#include "kiln/trt/base.h"
#include "kiln/trt/reporting.h"
#include "kiln/trt/tensor_types.h"
