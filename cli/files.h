#pragma once

// Whole files, in and out.

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/kiln.h"

namespace cli {

/// It may be a pipe. If `is_wanted` says no to the first bytes, only those are read.
std::string read_file(const std::string& path, bool (*is_wanted)(std::string_view) = nullptr);

/// These raise the errors of `kiln/files.h`.
void write_file(const std::string& path, std::initializer_list<std::string_view> parts);
void check_writable(const std::string& path, const std::vector<kiln::Model>& sources = {});

/// Whether both exist and are one file, under whatever names.
bool same_file(const std::string& a, const std::string& b);

}  // namespace cli
