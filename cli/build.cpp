#include "kiln/build.h"

#include "commands.h"
#include "shapes.h"
#include "terminal.h"
#include "text.h"

namespace cli {

void build(const Request& request) {
  if (request.samples_folder) return build_from_samples(request);
  kiln::Options options = request.options;
  options.shapes = parse_ranges(request.shapes);
  const size_t bytes = kiln::build_to_file(request.model, request.engine_file, options).value();
  clear_progress();
  fmt::print("Wrote {} ({})\n", printable(request.engine_file), size_text(bytes));
}

}  // namespace cli
