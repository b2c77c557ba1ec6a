#include "kiln/build.h"

#include <sys/stat.h>

#include "commands.h"
#include "shapes.h"
#include "terminal.h"
#include "text.h"

namespace cli {
namespace {

bool same_file(const std::string& a, const std::string& b) {
  struct stat first{};
  struct stat second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace

void build(const Request& request) {
  if (same_file(request.model, request.engine_file)) {
    fail("the engine would overwrite the model '{}'; name another file with -o", request.model);
  }
  kiln::Options options = request.options;
  options.shapes = parse_ranges(request.shapes);
  const size_t bytes = kiln::build_to_file(request.model, request.engine_file, options).value();
  clear_progress();
  fmt::print("Wrote {} ({})\n", printable(request.engine_file), size_text(bytes));
}

}  // namespace cli
