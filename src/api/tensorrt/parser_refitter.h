#pragma once

#include "NvOnnxParser.h"
#include "boundary/reporter.h"

namespace tk::api {

nvonnxparser::IParserRefitter* new_parser_refitter(nv::IRefitter& refitter, nv::ILogger& logger);

}  // namespace tk::api
