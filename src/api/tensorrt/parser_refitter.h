#pragma once

#include "NvOnnxParser.h"
#include "api/tensorrt/adapter.h"

namespace tk::api {

nvonnxparser::IParserRefitter* new_parser_refitter(nv::IRefitter& refitter, nv::ILogger& logger);

}  // namespace tk::api
