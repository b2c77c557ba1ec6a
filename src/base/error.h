#pragma once

#include <stdexcept>
#include <string>

#include "base/text.h"

namespace tk {

enum class Fault {
  invalid_argument,  ///< The caller's value, shape, name or sequence of calls.
  invalid_model,     ///< A model, engine or tensor file that breaks its format's rules.
  unsupported,       ///< Valid, but past what Tensorkiln does or past one of its limits.
  io,
  out_of_memory,
  device,
  internal,  ///< A bug in Tensorkiln.
};

/// The one exception type. The API boundary turns it into a log line or an error value.
class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Args>
[[noreturn]] void fail(Fault fault, std::string_view pattern, const Args&... args) {
  throw Error(fault, str(pattern, args...));
}

[[noreturn]] void fail_assertion(const char* condition, const char* file, int line);

}  // namespace tk

/// For what no input can cause. Always on, and throws: a bug must not abort the caller's process.
#define KILN_ASSERT(condition) \
  ((condition) ? void() : ::tk::fail_assertion(#condition, __FILE__, __LINE__))
