#pragma once

#include <string_view>

#include "boundary/reporter.h"
#include "kiln/trt/runtime.h"
#include "session/device_choice.h"

namespace tk::api {

struct Verdict {
  nv::EngineValidity validity = nv::EngineValidity::kVALID;
  uint64_t diagnostics = 0;  ///< Of `EngineInvalidityDiagnostics`.
};

/// Whether an engine that starts so would load on the chosen device. It is suboptimal where `auto`
/// would fall back to the CPU.
Verdict judge_engine(std::string_view start, const DeviceChoice& choice);

}  // namespace tk::api
