// `kiln compare`, and `kiln build --samples`.

#include <cstdio>

#include "commands.h"
#include "sample_folder.h"
#include "sample_inputs.h"
#include "shapes.h"
#include "tensor_files.h"
#include "terminal.h"
#include "text.h"

namespace cli {
namespace {

std::string count_text(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string node_text(const kiln::NodeName& node) {
  return fmt::format("'{}' ({})", node.name, node.op_type);
}

void print_errors(std::string_view title, const std::vector<kiln::OutputError>& outputs) {
  Table rows = {{"output", "relative error", "largest difference", "cosine"}};
  for (const auto& [name, relative, absolute, cosine, overflows] : outputs) {
    rows.push_back({name, fmt::format("{:.2e}", relative), fmt::format("{:.2e}", absolute),
                    fmt::format("{:.6f}", cosine),
                    overflows > 0 ? fmt::format("{} NaN or infinite", overflows) : ""});
  }
  print_table(title, rows);
}

void print_suspect(const kiln::Suspect& suspect, size_t samples) {
  const bool overflows = suspect.kind == kiln::Suspect::Kind::overflow;
  std::vector<std::string> nodes;
  for (const kiln::NodeName& node : suspect.nodes) nodes.push_back(node_text(node));
  Table rows = {{suspect.explanation}};
  if (nodes.size() > 1) {
    rows.push_back({"It is computed as one with " + join({nodes.begin() + 1, nodes.end()}) + "."});
  }
  if (samples > 1) rows.push_back({"It is worst for " + suspect.sample + "."});
  print_table(fmt::format("First to {}: {}", overflows ? "overflow" : "diverge",
                          nodes.empty() ? "an input's conversion" : "node " + nodes[0]),
              rows);
}

void print_regions(std::string_view what, const std::vector<kiln::KeptRegion>& regions,
                   const kiln::Options& options) {
  constexpr size_t kMostListed = 4;
  Table rows;
  for (const auto& [nodes, reason] : regions) {
    std::vector<std::string> names;
    for (const kiln::NodeName& node : nodes) names.push_back(node_text(node));
    const std::string listed =
        names.size() <= kMostListed
            ? join(names)
            : fmt::format("{} from {} to {}", count_text(names.size(), "node"), names.front(),
                          names.back());
    options.log(kiln::Severity::verbose, fmt::format("{}: {}", what, join(names)));
    rows.push_back({listed});
    rows.push_back({"  " + reason});
  }
  print_table(fmt::format("{}: {}", what, count_text(regions.size(), "region")), rows);
}

/// From `--input`, with made-up values for the rest.
kiln::Sample given_inputs(const Request& request) {
  kiln::Options plain = request.options;
  plain.device = "cpu";
  plain.fp16 = plain.bf16 = plain.int4 = false;
  const kiln::Session session = kiln::Session::open(request.model, plain).value();
  const kiln::Tensors given = read_inputs(request.inputs, session.inputs());
  std::vector<kiln::NamedShape> shapes;
  for (const std::string& argument : request.shapes) shapes.push_back(parse_shape(argument));
  kiln::Tensors inputs = with_sample_inputs(given, shapes, session);
  if (inputs.size() > given.size()) {
    say("note", "inputs that are not given are made up, and may not show what real ones do");
  }
  return {std::move(inputs), "the inputs"};
}

}  // namespace

void compare(const Request& request) {
  const std::vector<kiln::Sample> samples = request.samples_folder
                                                ? read_samples(*request.samples_folder)
                                                : std::vector{given_inputs(request)};
  const kiln::Comparison found =
      kiln::compare(request.model, samples, request.options, request.comparison).value();
  clear_progress();
  print_errors(fmt::format("{} against {}, on {}", found.tested, found.reference,
                           count_text(samples.size(), "sample")),
               found.outputs);
  for (const kiln::Suspect& suspect : found.suspects) print_suspect(suspect, samples.size());
  if (found.passed) return fmt::print("Every output is within the tolerance {}\n", found.tolerance);

  std::vector<std::string> failed;
  for (const kiln::OutputError& output : found.outputs) {
    if (output.relative > found.tolerance) failed.push_back("'" + output.name + "'");
  }
  const bool is_lowered = (request.options.fp16 || request.options.bf16) && !request.options.int4;
  std::fflush(stdout);
  fail("past the tolerance {}: {}{}", found.tolerance, join(failed),
       is_lowered ? "; `kiln build --samples` keeps in float32 what needs it" : "");
}

void build_from_samples(const Request& request) {
  kiln::Options options = request.options;
  options.shapes = parse_ranges(request.shapes);
  const std::vector<kiln::Sample> samples = read_samples(request.samples_folder.value());
  const kiln::BuildReport report =
      kiln::build_from_samples_to_file(request.model, request.engine_file, samples, options,
                                       request.sampled)
          .value();
  clear_progress();
  print_regions("Kept in float32", report.float32_regions, options);
  print_regions("Not quantized", report.unquantized_regions, options);
  std::vector<std::string> shares;
  const auto add_share = [&](double share, const char* type) {
    shares.push_back(fmt::format("{:.1f}% in {}", 100 * share, type));
  };
  if (const kiln::Quantization kind = request.sampled.quantization;
      kind != kiln::Quantization::none) {
    add_share(report.quantized_share, kind == kiln::Quantization::int8 ? "int8" : "float8");
  }
  if (options.fp16 || options.bf16)
    add_share(report.half_share, options.fp16 ? "float16" : "bfloat16");
  fmt::print("Matmul work: {}\n", join(shares));
  print_errors(fmt::format("Against float32, on {}, with the tolerance {}",
                           count_text(samples.size(), "sample"), report.tolerance),
               report.outputs);
  fmt::print("Wrote {} ({})\n", printable(request.engine_file), size_text(report.engine_bytes));
}

}  // namespace cli
