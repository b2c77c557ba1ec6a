#pragma once

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "kiln/kiln.h"

namespace provider {

/// Keeps a session's callbacks to the threads that ONNX Runtime calls the provider on. One in
/// Python waits for the interpreter's lock, which a caller may hold while it waits for our threads.
class Relay {
 public:
  explicit Relay(kiln::Options options);

  /// The same options, with callbacks that pass through this.
  const kiln::Options& options() const { return relayed_; }

  /// Marks this thread as a caller's, and delivers the messages that other threads have left.
  class Visit {
   public:
    explicit Visit(Relay& relay);
    ~Visit();
    Visit(const Visit&) = delete;

   private:
    const Relay* outer_;
  };

 private:
  void deliver();

  const kiln::Options given_;
  kiln::Options relayed_;
  std::mutex mutex_;
  std::vector<std::pair<kiln::Severity, std::string>> waiting_;
};

}  // namespace provider
