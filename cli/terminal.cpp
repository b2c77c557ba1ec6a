#include "terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "text.h"

namespace cli {
namespace {

std::mutex mutex;
std::string shown;  // The line of progress that is on the screen.

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) && !(terminal && std::string_view(terminal) == "dumb");
}

size_t columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void redraw(const std::string& line) {
  if (line == shown) return;
  shown = line;
  std::fprintf(stderr, "\r%s\033[K", line.c_str());
}

}  // namespace

void say(std::string_view kind, std::string_view message) {
  const std::lock_guard lock(mutex);
  redraw("");
  std::fputs(fmt::format("kiln: {}: {}\n", kind, printable(message)).c_str(), stderr);
}

void show_progress(const std::string& phase, int done, int total) {
  static const bool enabled = can_redraw();
  if (!enabled) return;
  const std::string count = total > 1 ? fmt::format(" {}/{}", done, total) : "...";
  const std::lock_guard lock(mutex);
  redraw((printable(phase) + count).substr(0, columns() - 1));  // A wrapped line would stay.
}

void clear_progress() {
  const std::lock_guard lock(mutex);
  redraw("");
}

}  // namespace cli
