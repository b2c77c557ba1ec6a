#include "commands.h"
#include "shapes.h"
#include "summary.h"
#include "tensor_files.h"
#include "terminal.h"
#include "text.h"

namespace cli {

void run(const Request& request) {
  kiln::Options options = request.options;
  options.shapes = parse_ranges(request.shapes);
  const kiln::Session session = kiln::Session::open(request.model, options).value();
  const kiln::Tensors inputs = read_inputs(request.inputs, session.inputs());
  const bool to_files = !request.output_folder.empty();
  if (to_files) create_folder(request.output_folder);

  const kiln::Tensors outputs = session.run(inputs).value();
  std::vector<std::string> paths;
  if (to_files) paths = write_outputs(outputs, request.output_folder, request.output_format);

  clear_progress();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [name, tensor] = outputs[i];
    const std::string destination = to_files ? " -> " + paths[i] : "";
    fmt::print("{}: {}{}\n", printable(name), type_text(tensor), printable(destination));
    for (const std::string& line : summarize(tensor)) fmt::print("  {}\n", line);
  }
}

}  // namespace cli
