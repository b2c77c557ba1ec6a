#pragma once

// trtexec's log, whose lines start with the time and a letter. Any thread may write to it.

#include <string_view>

#include "../text.h"
#include "NvInfer.h"

namespace cli::trtexec {

class Log final : public nvinfer1::ILogger {
 public:
  bool verbose = false;

  /// Warnings and errors go to standard error, and the rest to standard output.
  void write(Severity severity, std::string_view text) const;
  void log(Severity severity, const char* text) noexcept override { write(severity, text); }

  template <class... Args>
  void info(fmt::format_string<Args...> pattern, Args&&... args) const {
    write(Severity::kINFO, fmt::format(pattern, std::forward<Args>(args)...));
  }
};

/// The library keeps its address for as long as the process lives.
Log& log();

}  // namespace cli::trtexec
