#pragma once

#include <string>
#include <vector>

namespace cli::trtexec {

/// `kiln trtexec`. It reports its own errors, as trtexec does, and gives the exit status.
int run(const std::vector<std::string>& arguments);

}  // namespace cli::trtexec
