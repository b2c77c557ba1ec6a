#pragma once

// Where exceptions end: both public APIs turn them into values through this.

#include <exception>

#include "base/error.h"
#include "kiln/result.h"

namespace tk::api {

/// Thrown through the builder or a device when the caller's progress callback says to stop.
struct Cancelled : std::exception {
  const char* what() const noexcept override { return "cancelled by the progress callback"; }
};

/// The exception that is being handled.
kiln::Error current_error() noexcept;

/// What `work` returns, or the error that it throws.
template <class Work>
auto capture(const Work& work) -> kiln::Result<decltype(work())> {
  try {
    return work();
  } catch (...) {
    return current_error();
  }
}

/// Does `work`, and starts the message of its failure with the path, unless that is empty.
template <class Work>
auto naming(const std::string& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (path.empty()) throw;
    fail(error.fault(), "'{}': {}", path, error.what());
  }
}

}  // namespace tk::api
