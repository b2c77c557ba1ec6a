#pragma once

#include <string>
#include <vector>

namespace cli {

/// `kiln exec`: becomes the command, with TensorRT's library names, tools and Python modules
/// leading to Tensorkiln. It returns only with an exit status of its own.
int exec(std::vector<std::string> command);

/// Whether `kiln` was started under the name of one of those tools.
bool is_trtexec(const std::string& program);

}  // namespace cli
