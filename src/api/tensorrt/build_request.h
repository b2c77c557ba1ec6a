#pragma once

#include "api/tensorrt/build_timing.h"
#include "boundary/reporter.h"
#include "builder/builder.h"
#include "kiln/trt/builder_config.h"

namespace tk::api {

struct BuildRequest {
  BuildConfig config;
  nv::IProgressMonitor* monitor = nullptr;
  TimingRequest timing;
  std::vector<std::string> plugin_libraries;  ///< Paths.
  bool int8 = false;
  nv::IInt8Calibrator* calibrator = nullptr;
  std::optional<Profile> calibration_profile;
};

/// What the config asks for at this moment. Fails on what no build can do, and warns of what a
/// build would pass over.
BuildRequest build_request(const nv::IBuilderConfig& config, const Log& log);

}  // namespace tk::api
