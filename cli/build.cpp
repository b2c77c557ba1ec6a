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
  std::string findings;
  options.log = [&](kiln::Severity severity, const std::string& text) {
    if (severity != kiln::Severity::info) return request.options.log(severity, text);
    findings += printable(text) + "\n";
  };
  const size_t bytes = kiln::build_to_file(request.model, request.engine_file, options).value();
  clear_progress();
  fmt::print("{}Wrote {} ({})\n", findings, printable(request.engine_file), size_text(bytes));
}

}  // namespace cli
