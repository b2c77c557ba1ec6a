#pragma once

#include <exception>
#include <string>
#include <utility>
#include <variant>

#define KILN_API __attribute__((visibility("default")))

namespace kiln {

enum class ErrorCode {
  invalid_argument,  ///< A value, name, shape or option of the caller's.
  invalid_model,     ///< A model, engine or tensor file that breaks its format's rules.
  unsupported,       ///< Valid, but past what Tensorkiln does.
  io,
  out_of_memory,
  device,
  cancelled,  ///< By the progress callback, `Session::cancel` or `RunLimits`.
  internal,   ///< A bug in Tensorkiln.
};

/// Why a call failed. Errors are returned; only `Result::value()` throws one.
class KILN_API Error : public std::exception {
 public:
  Error(ErrorCode code, std::string message) : code_(code), message_(std::move(message)) {}

  ErrorCode code() const { return code_; }
  /// Names the cause and, where there is one, the remedy.
  const std::string& message() const { return message_; }
  const char* what() const noexcept override;
  [[noreturn]] void raise() const;

 private:
  ErrorCode code_;
  std::string message_;
};

/// A value, or the error that stood in its way.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::move(value)) {}      // NOLINT(google-explicit-constructor)
  Result(Error error) : state_(std::move(error)) {}  // NOLINT(google-explicit-constructor)

  explicit operator bool() const { return state_.index() == 0; }
  /// Only for a result that is false.
  const Error& error() const { return std::get<Error>(state_); }

  /// These throw the error if there is no value.
  const T& value() const& { return check(), std::get<0>(state_); }
  T& value() & { return check(), std::get<0>(state_); }
  T value() && { return std::move(value()); }
  const T& operator*() const& { return value(); }
  T& operator*() & { return value(); }
  T operator*() && { return std::move(value()); }
  const T* operator->() const { return &value(); }
  T* operator->() { return &value(); }

 private:
  void check() const {
    if (!*this) error().raise();
  }

  std::variant<T, Error> state_;
};

/// The result of a call that gives nothing but success.
using Status = Result<std::monostate>;

}  // namespace kiln
