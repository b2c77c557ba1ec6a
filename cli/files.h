#pragma once

// Whole files, in and out.

#include <initializer_list>
#include <string>
#include <string_view>

namespace cli {

/// It may be a pipe. If `is_wanted` says no to the first bytes, only those are read.
std::string read_file(const std::string& path, bool (*is_wanted)(std::string_view) = nullptr);

/// Replaces the file with these parts by an atomic rename, so that a failure leaves the old one
/// whole. A symbolic link is followed; a device or a pipe is written in place.
void write_file(const std::string& path, std::initializer_list<std::string_view> parts);

/// Fails as `write_file` would for its path, for calling before long work.
void check_writable(const std::string& path);

/// Whether both exist and are one file, under whatever names.
bool same_file(const std::string& a, const std::string& b);

}  // namespace cli
