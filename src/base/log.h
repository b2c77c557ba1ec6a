#pragma once

#include <functional>
#include <string>

namespace tk {

enum class Severity { error, warning, info, verbose };

/// Where an object reports. It may be called from any thread; the default discards.
class Log {
 public:
  using Sink = std::function<void(Severity, const std::string&)>;

  Log() = default;
  explicit Log(Sink sink) : sink_(std::move(sink)) {}

  void operator()(Severity severity, const std::string& message) const {
    if (sink_) sink_(severity, message);
  }

 private:
  Sink sink_;
};

/// Told that `done` of `total` steps of a phase are finished. It may throw to cancel the work.
using Progress = std::function<void(const std::string& phase, int done, int total)>;

}  // namespace tk
