#pragma once

// How code that was given no logger finds one: plugins, and the global registry.

#include "boundary/reporter.h"

namespace tk::api {

/// Makes a logger a candidate for `getLogger` until the end of its scope.
class KnownLogger {
 public:
  explicit KnownLogger(nv::ILogger& logger);
  KnownLogger(const KnownLogger&) = delete;
  KnownLogger& operator=(const KnownLogger&) = delete;
  ~KnownLogger();

 private:
  nv::ILogger& logger_;
};

/// What `getLogger` gives. Null if no builder or runtime is alive.
nv::ILogger* oldest_logger();

/// Passes each message to what `getLogger` then gives, or else warnings and errors to standard
/// error. It is never destroyed, so a plugin may keep it.
nv::ILogger& global_logger();
/// Finds `global_logger()`, for a plugin library of any family.
nv::ILoggerFinder& logger_finder();

}  // namespace tk::api
