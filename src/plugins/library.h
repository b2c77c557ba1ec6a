#pragma once

// Shared libraries of plugins. One that is loaded stays for the life of the process, since any
// network or engine may hold objects whose code lies in it.

#include <string>
#include <vector>

#include "base/bytes.h"
#include "boundary/reporter.h"
#include "kiln/trt/plugin_types.h"

namespace tk::api {

struct Registration {
  nv::IPluginCreatorInterface* creator;
  std::string space;  ///< The namespace that it was asked to go in.
};

struct Library {
  void* handle = nullptr;
  /// What its `getCreators` gives, or else what it registered globally as it was loaded.
  std::vector<Registration> creators;
};

/// Where the bytes of a library may be put, since the system loads only files.
struct Tempfiles {
  bool in_memory = true;
  bool named = true;
  std::string folder;  ///< If empty, TMPDIR or else /tmp.
};

/// Both run the library's code, and fail if it has no creators.
const Library& open_library(const std::string& path);
const Library& open_library(const std::string& name, const Bytes& code, const Tempfiles& tempfiles);

/// Whether this thread is loading a library, which then takes the registration as its own.
bool give_to_loading_library(const Registration& registration);

}  // namespace tk::api
