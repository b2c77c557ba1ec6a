#pragma once

// `kiln::Model` and `kiln::Options`, as each part of the library takes them.

#include "builder/builder.h"
#include "kiln/kiln.h"
#include "runtime/context.h"
#include "session/model_source.h"

namespace tk::api {

ModelSource source_of(const kiln::Model& model);
BuildConfig build_config_of(const kiln::Options& options);
DeviceOptions device_options_of(const kiln::Options& options);
ContextOptions context_options_of(const kiln::Options& options);

}  // namespace tk::api
