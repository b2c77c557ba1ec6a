#pragma once

// Standard error: messages, and below them one line of progress if it is a terminal.
// Any thread may call these.

#include <string>
#include <string_view>

namespace cli {

/// Prints "kiln: KIND: MESSAGE".
void say(std::string_view kind, std::string_view message);

void show_progress(const std::string& phase, int done, int total);
/// To be called before writing to standard output, which may be the same terminal.
void clear_progress();

}  // namespace cli
