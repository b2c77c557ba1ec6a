#pragma once

#include <cuda.h>

#include <stdexcept>

#include "base/text.h"

namespace tk::emulator {

/// Becomes the result of the driver call, and its message what `cuGetErrorString` says.
struct Failure : std::runtime_error {
  Failure(CUresult code, const std::string& message) : std::runtime_error(message), code(code) {}
  CUresult code;
};

template <class... Args>
[[noreturn]] void refuse(CUresult code, std::string_view pattern, const Args&... args) {
  throw Failure(code, str(pattern, args...));
}

}  // namespace tk::emulator
