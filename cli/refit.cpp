#include "commands.h"
#include "kiln/build.h"
#include "text.h"

namespace cli {

void refit(const Request& request) {
  const std::string& target = request.engine_file;
  const size_t bytes =
      kiln::refit_to_file(request.old_engine, request.model, target, request.options).value();
  fmt::print("Wrote {} ({})\n", printable(target), size_text(bytes));
}

}  // namespace cli
