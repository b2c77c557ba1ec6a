#include "api/tensorrt/adapter.h"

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

Reporter::Reporter(const char* interface, const Reporter& creator)
    : Reporter(interface, creator.logger_) {
  const std::lock_guard lock(creator.mutex_);
  set_recorder(creator.recorder_);
}

Log Reporter::log() const {
  return Log([logger = &logger_](Severity severity, const std::string& message) {
    logger->log(level_of(severity), message.c_str());
  });
}

void Reporter::set_recorder(nv::IErrorRecorder* recorder) {
  const std::lock_guard lock(mutex_);
  if (recorder) recorder->incRefCount();
  if (nv::IErrorRecorder* const old = std::exchange(recorder_, recorder)) old->decRefCount();
}

nv::IErrorRecorder* Reporter::recorder() const {
  const std::lock_guard lock(mutex_);
  return recorder_;
}

void Reporter::report(const char* method, const kiln::Error& error) const noexcept {
  const auto named = capture([&] { return str("{}::{}: {}", interface_, method, error.what()); });
  const char* const text = named ? named->c_str() : error.what();
  const bool is_bug = error.code() == kiln::ErrorCode::internal;
  logger_.log(is_bug ? LogLevel::kINTERNAL_ERROR : LogLevel::kERROR, text);
  const std::lock_guard lock(mutex_);
  if (recorder_) recorder_->reportError(code_of(error.code()), text);
}

}  // namespace tk::api
