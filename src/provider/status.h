#pragma once

// Exceptions inside, ONNX Runtime's statuses at the boundary.

#include <fmt/format.h>

#include "kiln/result.h"
#include "provider/abi.h"

namespace provider {

template <class... Arguments>
[[noreturn]] void fail(kiln::ErrorCode code, fmt::format_string<Arguments...> pattern,
                       Arguments&&... arguments) {
  kiln::Error(code, fmt::format(pattern, std::forward<Arguments>(arguments)...)).raise();
}

/// For the exception that is being handled.
ort::Status* current_status() noexcept;

template <class Work>
ort::Status* capture(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return current_status();
  }
}

}  // namespace provider
