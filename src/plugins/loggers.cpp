#include "plugins/loggers.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <vector>

#include "api/binary/trt_10.h"

namespace tk::api {
namespace {

class Loggers final : public nv::ILogger {
 public:
  void add(nv::ILogger& logger) {
    const std::lock_guard lock(mutex_);
    if (&logger != this) known_.push_back(&logger);
  }

  void remove(nv::ILogger& logger) {
    const std::lock_guard lock(mutex_);
    const auto latest = std::find(known_.rbegin(), known_.rend(), &logger);
    if (latest != known_.rend()) known_.erase(std::next(latest).base());
  }

  nv::ILogger* oldest() {
    const std::lock_guard lock(mutex_);
    return known_.empty() ? nullptr : known_.front();
  }

  void log(Severity severity, const char* message) noexcept override {
    if (nv::ILogger* logger = oldest()) return logger->log(severity, message);
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "tensorkiln: %s\n", message);
  }

 private:
  std::mutex mutex_;
  std::vector<nv::ILogger*> known_;
};

Loggers& loggers() {
  static auto& all = *new Loggers;  // Plugins log from their static destructors.
  return all;
}

}  // namespace

KnownLogger::KnownLogger(nv::ILogger& logger) : logger_(logger) { loggers().add(logger); }
KnownLogger::~KnownLogger() { loggers().remove(logger_); }

nv::ILogger* oldest_logger() { return loggers().oldest(); }
nv::ILogger& global_logger() { return loggers(); }

nv::ILoggerFinder& logger_finder() {
  static auto& finder = *new trt_10::LoggerFinder(loggers());
  return reinterpret_cast<nv::ILoggerFinder&>(finder);
}

}  // namespace tk::api
