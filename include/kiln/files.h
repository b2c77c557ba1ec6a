#pragma once

// Writing results safely. The library's own writers, such as `build_to_file`, do both of these.

#include <string>
#include <string_view>
#include <vector>

#include "kiln/kiln.h"

namespace kiln {

/// Fails if `path` cannot be written, or if it is, under whatever name, the file of one of the
/// `sources` or holds its external data. For calling before long work.
KILN_API Status check_output_file(const std::string& path, const std::vector<Model>& sources = {});

/// Replaces the file with these parts in one step. A failure or a kill leaves the old one whole,
/// and no draft. A symbolic link is followed; a device or a pipe is written in place.
KILN_API Status write_file(const std::string& path, const std::vector<std::string_view>& parts);

}  // namespace kiln
