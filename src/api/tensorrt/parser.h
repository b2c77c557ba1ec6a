#pragma once

#include "NvOnnxParser.h"
#include "boundary/reporter.h"

namespace tk::api {

/// `version` is the caller's `NV_ONNX_PARSER_VERSION`.
nvonnxparser::IParser* new_parser(nv::INetworkDefinition& network, nv::ILogger& logger,
                                  int version);

}  // namespace tk::api
