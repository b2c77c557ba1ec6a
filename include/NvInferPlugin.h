#pragma once

#include "NvInfer.h"

/// Registers creators for EfficientNMS_TRT, BatchedNMS_TRT and BatchedNMSDynamic_TRT in the global
/// registry, for `addPluginV2`. Parsing and loading need no call. `logger` is an `ILogger`, or
/// null.
extern "C" TENSORRTAPI bool initLibNvInferPlugins(void* logger, const char* libNamespace);
