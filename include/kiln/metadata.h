#pragma once

// What a model says about itself, such as the names of its classes or its character set.

#include <map>
#include <string>

#include "kiln/kiln.h"

namespace kiln {

using Metadata = std::map<std::string, std::string>;

/// The `metadata_props` of the ONNX model, which an engine keeps. It lives as long as the session.
KILN_API const Metadata& metadata_of(const Session& session);

}  // namespace kiln
