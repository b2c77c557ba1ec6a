#pragma once

#include "NvOnnxParser.h"
#include "api/tensorrt/adapter.h"

namespace tk::api {

nvonnxparser::IParser* new_parser(nv::INetworkDefinition& network, nv::ILogger& logger);

}  // namespace tk::api
