#include "boundary/reporter.h"

#include <mutex>
#include <utility>

namespace tk::api {
namespace {

using LogLevel = nv::ILogger::Severity;

LogLevel level_of(Severity severity) {
  switch (severity) {
    case Severity::error: return LogLevel::kERROR;
    case Severity::warning: return LogLevel::kWARNING;
    case Severity::info: return LogLevel::kINFO;
    case Severity::verbose: break;
  }
  return LogLevel::kVERBOSE;
}

nv::ErrorCode code_of(kiln::ErrorCode code) {
  switch (code) {
    case kiln::ErrorCode::invalid_argument:
    case kiln::ErrorCode::invalid_model: return nv::ErrorCode::kINVALID_ARGUMENT;
    case kiln::ErrorCode::unsupported: return nv::ErrorCode::kUNSUPPORTED_STATE;
    case kiln::ErrorCode::out_of_memory: return nv::ErrorCode::kFAILED_ALLOCATION;
    case kiln::ErrorCode::device: return nv::ErrorCode::kFAILED_EXECUTION;
    case kiln::ErrorCode::internal: return nv::ErrorCode::kINTERNAL_ERROR;
    case kiln::ErrorCode::io:
    case kiln::ErrorCode::cancelled: break;
  }
  return nv::ErrorCode::kUNSPECIFIED_ERROR;
}

}  // namespace

struct Reporter::Recording {
  /// Recursive, since a recorder may call back into the object that reports to it.
  std::recursive_mutex mutex;
  nv::IErrorRecorder* recorder = nullptr;
};

Reporter::Reporter(const char* interface, nv::ILogger& logger)
    : interface_(interface), logger_(logger), recording_(std::make_shared<Recording>()) {}

Reporter::Reporter(const char* interface, const Reporter& creator)
    : Reporter(interface, creator.logger_) {
  const std::lock_guard lock(creator.recording_->mutex);
  set_recorder(creator.recorder());
}

Reporter::Reporter(const char* interface, nv::ILogger& logger, std::shared_ptr<Recording> followed)
    : interface_(interface), logger_(logger), recording_(std::move(followed)), is_follower_(true) {}

Reporter::~Reporter() {
  if (!is_follower_) set_recorder(nullptr);
}

Reporter Reporter::follower(const char* interface, nv::ILogger* logger) const {
  return {interface, logger ? *logger : logger_, recording_};
}

Log Reporter::log() const {
  return Log([logger = &logger_](Severity severity, const std::string& message) {
    logger->log(level_of(severity), message.c_str());
  });
}

void Reporter::set_recorder(nv::IErrorRecorder* recorder) {
  const std::lock_guard lock(recording_->mutex);
  if (recorder) recorder->incRefCount();
  if (nv::IErrorRecorder* const old = std::exchange(recording_->recorder, recorder))
    old->decRefCount();
}

nv::IErrorRecorder* Reporter::recorder() const {
  const std::lock_guard lock(recording_->mutex);
  return recording_->recorder;
}

void Reporter::report(const char* method, const kiln::Error& error) const noexcept {
  const auto named = capture([&] { return str("{}::{}: {}", interface_, method, error.what()); });
  const char* const text = named ? named->c_str() : error.what();
  const bool is_bug = error.code() == kiln::ErrorCode::internal;
  logger_.log(is_bug ? LogLevel::kINTERNAL_ERROR : LogLevel::kERROR, text);
  const std::lock_guard lock(recording_->mutex);
  if (recording_->recorder) recording_->recorder->reportError(code_of(error.code()), text);
}

}  // namespace tk::api
