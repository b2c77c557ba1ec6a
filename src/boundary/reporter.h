#pragma once

// What every adapter shares: a failure becomes TensorRT's documented value, and its cause goes to
// the logger and the error recorder.

#include <memory>
#include <type_traits>

#include "base/log.h"
#include "boundary/failure.h"
#include "kiln/trt/reporting.h"

namespace tk::api {

namespace nv = nvinfer1;

/// Safe to share between threads.
class Reporter {
 public:
  Reporter(const char* interface, nv::ILogger& logger);
  /// With the logger and the present recorder of the object that creates this one.
  Reporter(const char* interface, const Reporter& creator);
  Reporter(const Reporter&) = delete;
  Reporter& operator=(const Reporter&) = delete;
  ~Reporter();

  /// For an object that has no `setErrorRecorder`, and so could never be told to let go of one. It
  /// reports to whichever recorder this has at the time, and by default to the same logger.
  Reporter follower(const char* interface, nv::ILogger* logger = nullptr) const;

  nv::ILogger& logger() const { return logger_; }
  /// The logger, as the rest of the library takes it. It may outlive this object.
  Log log() const;

  void set_recorder(nv::IErrorRecorder* recorder);
  nv::IErrorRecorder* recorder() const;

  void report(const char* method, const kiln::Error& error) const noexcept;

  /// What `work` returns or, having reported its failure under the caller's name, `fallback`.
  template <class Work>
  auto attempt(std::invoke_result_t<Work> fallback, const Work& work,
               const char* method = __builtin_FUNCTION()) const noexcept {
    try {
      return work();
    } catch (...) {
      report(method, current_error());
      return fallback;
    }
  }

  /// The same for work that returns nothing.
  template <class Work>
  bool succeeds(const Work& work, const char* method = __builtin_FUNCTION()) const noexcept {
    return attempt(false, [&] { return work(), true; }, method);
  }

 private:
  struct Recording;
  Reporter(const char* interface, nv::ILogger& logger, std::shared_ptr<Recording> followed);

  const char* interface_;
  nv::ILogger& logger_;
  std::shared_ptr<Recording> recording_;
  bool is_follower_ = false;
};

/// The base of an implementation of an interface that takes an error recorder.
template <class Interface>
class Adapter : public Interface, public Reporter {
 public:
  using Reporter::Reporter;

  void setErrorRecorder(nv::IErrorRecorder* recorder) noexcept final { set_recorder(recorder); }
  nv::IErrorRecorder* getErrorRecorder() const noexcept final { return recorder(); }
};

}  // namespace tk::api
