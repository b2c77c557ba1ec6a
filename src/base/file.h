#pragma once

#include <string>

#include "base/bytes.h"

namespace tk {

/// The contents of a file, mapped read-only, or read whole where it cannot be mapped (a pipe).
Bytes read_file(const std::string& path);

/// Replaces the file by an atomic rename, so that a failure or a kill leaves the old one whole.
/// A symbolic link is followed; a device or a pipe is written in place.
void write_file(const std::string& path, std::string_view contents);

}  // namespace tk
