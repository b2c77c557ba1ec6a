#pragma once

#include "NvOnnxParser.h"
#include "boundary/reporter.h"

namespace tk::api {

nvonnxparser::IParser* new_parser(nv::INetworkDefinition& network, nv::ILogger& logger);

}  // namespace tk::api
