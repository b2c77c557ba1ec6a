#pragma once

#include <span>
#include <string>

#include "base/bytes.h"

namespace tk {

/// The contents of a file or a pipe, in memory that no later change to the file can reach.
Bytes read_file(const std::string& path);

/// The same mapped read-only where that can be done, which takes no memory of its own. The bytes
/// change if the file is written in place, so they are not for keeping beyond the present call.
Bytes map_file(const std::string& path);

/// Replaces the file with these parts in one step. A failure or a kill leaves the old one whole,
/// and no draft. A symbolic link is followed; a device or a pipe is written in place.
void write_file(const std::string& path, std::span<const std::string_view> parts);
void write_file(const std::string& path, std::string_view contents);

/// Fails as `write_file` would for its path.
void check_writable(const std::string& path);

/// Whether both exist and are one file, under whatever names.
bool same_file(const std::string& a, const std::string& b);
bool is_regular_file(const std::string& path);

}  // namespace tk
