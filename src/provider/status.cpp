#include "provider/status.h"

void ort::check(Status* status) {
  if (const OwnedStatus owned{status}) {
    provider::fail(kiln::ErrorCode::internal, "ONNX Runtime says: {}", GetErrorMessage(status));
  }
}

namespace provider {
namespace {

/// After `ep_fail`, ONNX Runtime's Python package runs the session without the provider from then
/// on. That suits a limit of ours, but not a caller's bad input.
ort::ErrorCode code_for(kiln::ErrorCode code) {
  switch (code) {
    case kiln::ErrorCode::invalid_argument: return ort::ErrorCode::invalid_argument;
    case kiln::ErrorCode::unsupported:
    case kiln::ErrorCode::internal: return ort::ErrorCode::ep_fail;
    default: return ort::ErrorCode::fail;
  }
}

}  // namespace

ort::Status* current_status() noexcept {
  try {
    throw;
  } catch (const kiln::Error& error) {
    return ort::CreateStatus(code_for(error.code()), error.what());
  } catch (const std::exception& error) {
    return ort::CreateStatus(ort::ErrorCode::fail, error.what());
  }
}

}  // namespace provider
