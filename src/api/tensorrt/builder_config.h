#pragma once

#include "api/tensorrt/adapter.h"
#include "builder/builder.h"
#include "kiln/trt/builder_config.h"

namespace tk::api {

nv::IBuilderConfig* new_builder_config(const Reporter& creator);

struct BuildRequest {
  BuildConfig config;
  nv::IProgressMonitor* monitor = nullptr;
};

/// What the config asks for at this moment. Fails on what no build can do, and warns of what a
/// build would pass over.
BuildRequest build_request(const nv::IBuilderConfig& config, const Log& log);

}  // namespace tk::api
