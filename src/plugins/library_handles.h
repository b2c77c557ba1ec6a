#pragma once

#include <memory>

#include "kiln/trt/plugin_v2.h"

namespace tk::api {

/// Which of the handles below a plugin is to get.
struct LibrarySources {
  bool cublas = false;
  bool cudnn = false;
};

/// What `attachToContext` gives an older plugin. A handle serves only the copy of the library that
/// made it, so each comes from the copy that the process has loaded, as a plugin that calls the
/// library has seen to. It is null if there is none.
struct LibraryHandles {
  /// The GPU's context is current.
  static LibraryHandles create(const LibrarySources& sources);

  std::shared_ptr<cublasContext> cublas;
  std::shared_ptr<cudnnContext> cudnn;
};

}  // namespace tk::api
