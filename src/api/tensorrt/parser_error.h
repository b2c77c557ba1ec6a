#pragma once

#include <string>

#include "NvOnnxParser.h"

namespace tk::api {

struct ParserError final : nvonnxparser::IParserError {
  using Code = nvonnxparser::ErrorCode;

  Code code() const override { return kind; }
  const char* desc() const override { return message.c_str(); }
  const char* file() const override { return path.c_str(); }
  int line() const override { return 0; }
  const char* func() const override { return method; }
  int node() const override { return position; }
  const char* nodeName() const override { return name.c_str(); }
  const char* nodeOperator() const override { return op_type.c_str(); }
  const char* const* localFunctionStack() const override { return stack ? &stack : nullptr; }
  int32_t localFunctionStackSize() const override { return stack ? 1 : 0; }

  Code kind = Code::kINTERNAL_ERROR;
  const char* method = "";
  int position = -1;
  std::string message, path, name, op_type, function;
  const char* stack = nullptr;  ///< Points into `function`.
};

}  // namespace tk::api
