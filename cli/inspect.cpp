#include <algorithm>

#include "commands.h"
#include "files.h"
#include "json.h"
#include "kiln/describe.h"
#include "kiln/metadata.h"
#include "page.h"
#include "sample_inputs.h"
#include "shapes.h"
#include "tensor_files.h"
#include "terminal.h"
#include "text.h"

namespace cli {
namespace {

void print_ports(std::string_view title, const std::vector<kiln::TensorInfo>& ports) {
  Table rows;
  for (const kiln::TensorInfo& port : ports) rows.push_back({port.name, type_text(port)});
  print_table(title, rows);
}

/// A value may be a whole character set, with one to a line. The JSON has all of it.
std::string excerpt(const std::string& value) {
  constexpr size_t kMostShown = 60;
  size_t end = std::min(value.size(), kMostShown);
  while (end < value.size() && end > 0 && (value[end] & 0xc0) == 0x80) --end;  // Inside UTF-8.
  std::string shown = value.substr(0, end);
  std::ranges::replace(shown, '\n', ' ');
  return end == value.size() ? shown : fmt::format("{}... ({})", shown, size_text(value.size()));
}

void print_metadata(const kiln::Metadata& metadata) {
  Table rows;
  for (const auto& [key, value] : metadata) rows.push_back({key, excerpt(value)});
  print_table("Metadata", rows);
}

void print_profiles(const std::vector<std::vector<kiln::ShapeRange>>& profiles) {
  for (size_t i = 0; i < profiles.size(); ++i) {
    Table rows;
    for (const auto& [name, min, opt, max] : profiles[i]) {
      rows.push_back(
          {name, "min " + shape_text(min), "opt " + shape_text(opt), "max " + shape_text(max)});
    }
    print_table(fmt::format("Profile {}", i), rows);
  }
}

/// A fused layer may stand for dozens of nodes. The JSON has them all.
std::string nodes_text(const std::vector<std::string>& nodes) {
  if (nodes.size() <= 3) return join(nodes);
  return fmt::format("{}, {} and {} more", nodes[0], nodes[1], nodes.size() - 2);
}

void print_layers(const kiln::Description& description) {
  Table rows;
  for (const kiln::LayerInfo& layer : description.layers) {
    rows.push_back({layer.name, join(layer.outputs), layer.tactic, nodes_text(layer.nodes)});
  }
  print_table(fmt::format("Layers ({}) on {}", rows.size(), description.device_name), rows);
}

/// A range's usual shape is the one that runs. An engine's ranges are fixed already.
void write_page(const Request& request, kiln::Options options) {
  check_page_is_built_in();
  check_writable(request.html_file, {request.model});
  std::vector<kiln::NamedShape> shapes;
  for (const kiln::ShapeRange& range : options.shapes) shapes.push_back({range.name, range.opt});
  std::erase_if(options.shapes, [](const auto& range) { return range.min == range.max; });

  const kiln::Session session = kiln::Session::open(request.model, options).value();
  const kiln::Tensors given = read_inputs(request.inputs, session.inputs());
  std::erase_if(shapes, [&](const kiln::NamedShape& shape) {
    return kiln::find(given, shape.name) &&
           std::ranges::count(options.shapes, shape.name, &kiln::ShapeRange::name) > 0;
  });
  const kiln::Tensors inputs = with_sample_inputs(given, shapes, session);
  show_progress("timing", 0, 1);
  const kiln::Inspection inspection = kiln::inspect(session, inputs).value();
  write_file(request.html_file,
             {page_of(request.model, kiln::describe(session).value(), inputs, inspection)});
  clear_progress();
  fmt::print("{}: {} layers on {}\n", printable(request.html_file), inspection.layers.size(),
             session.device_name());
}

}  // namespace

void inspect(const Request& request) {
  kiln::Options options = request.options;
  options.shapes = parse_ranges(request.shapes);
  if (!request.html_file.empty()) return write_page(request, options);
  const kiln::Session session = kiln::Session::open(request.model, options).value();
  const kiln::Description description = kiln::describe(session).value();
  const kiln::Metadata& metadata = kiln::metadata_of(session);
  clear_progress();
  if (request.json) return fmt::print("{}\n", to_json(description, metadata));

  fmt::print("{}: {}\n", printable(request.model),
             description.from_engine ? "Tensorkiln engine" : "ONNX model");
  print_ports("Inputs", description.inputs);
  print_ports("Outputs", description.outputs);
  print_metadata(metadata);
  print_profiles(description.profiles);
  print_layers(description);
  const auto& activations = description.activation_bytes;
  print_table("Sizes", {{"Engine", size_text(description.engine_bytes)},
                        {"Weights", size_text(description.weight_bytes)},
                        {"Activations", activations ? "up to " + size_text(*activations)
                                                    : "depend on the inputs"}});
}

}  // namespace cli
