#pragma once

#include "api/binary/family.h"
#include "kiln/trt/plugin_registry.h"

namespace tk::api {

/// What TensorRT's functions without a version give, laid out for the caller's family.
struct Globals {
  nvinfer1::IPluginRegistry* registry;
  nvinfer1::ILogger* logger;
  int32_t major;
  int32_t minor;
  int32_t patch;
  int32_t build;
};

/// For the code at `caller`, whose call has arrived in the library of the family `called`.
extern "C" TENSORRTAPI void kiln_tensorrt_globals(const void* caller, Family called,
                                                  Globals* globals) noexcept;

}  // namespace tk::api
