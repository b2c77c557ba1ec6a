#include "boundary/failure.h"

#include <new>

#include "base/error.h"

namespace kiln {

const char* Error::what() const noexcept { return message_.c_str(); }

void Error::raise() const { throw *this; }

}  // namespace kiln

namespace tk::api {
namespace {

using kiln::ErrorCode;

ErrorCode code_of(Fault fault) {
  switch (fault) {
    case Fault::invalid_argument: return ErrorCode::invalid_argument;
    case Fault::invalid_model: return ErrorCode::invalid_model;
    case Fault::unsupported: return ErrorCode::unsupported;
    case Fault::io: return ErrorCode::io;
    case Fault::out_of_memory: return ErrorCode::out_of_memory;
    case Fault::device: return ErrorCode::device;
    case Fault::internal: break;
  }
  return ErrorCode::internal;
}

kiln::Error describe_exception() {
  try {
    throw;
  } catch (const Error& error) {
    return {code_of(error.fault()), error.what()};
  } catch (const kiln::Error& error) {
    return error;
  } catch (const Cancelled& error) {
    return {ErrorCode::cancelled, error.what()};
  } catch (const std::bad_alloc&) {
    return {ErrorCode::out_of_memory, "out of host memory"};
  } catch (const std::exception& error) {
    return {ErrorCode::internal, str("unexpected exception: {}", error.what())};
  } catch (...) {
    return {ErrorCode::internal, "unexpected exception of an unknown type"};
  }
}

}  // namespace

kiln::Error current_error() noexcept {
  try {
    return describe_exception();
  } catch (const std::bad_alloc&) {
    // Short enough for a string to hold without allocating.
    return {ErrorCode::out_of_memory, "out of memory"};
  }
}

}  // namespace tk::api
