#pragma once

// The subcommands. Each prints its result to standard output, or throws.

#include <string>
#include <vector>

#include "kiln/analysis.h"
#include "kiln/benchmark.h"
#include "kiln/kiln.h"

namespace cli {

/// What the command line asked for. Each subcommand offers the fields that it reads.
struct Request {
  std::string model;
  kiln::Options options;
  std::vector<std::string> shapes;  ///< As typed: NAME=DIMS or NAME=MIN:OPT:MAX.
  std::vector<std::string> inputs;  ///< As typed: NAME=FILE or FILE.
  std::string engine_file;
  std::string old_engine;     ///< The one to refit.
  std::string output_folder;  ///< If empty, outputs are not written.
  std::string output_format = "npy";
  kiln::BenchmarkOptions benchmark;
  bool json = false;
  std::string html_file;
  std::string trace_file;
  std::optional<std::string> samples_folder;
  kiln::SampledBuildOptions sampled;
  kiln::CompareOptions comparison;
};

void build(const Request& request);
void build_from_samples(const Request& request);
void compare(const Request& request);
void refit(const Request& request);
void run(const Request& request);
void bench(const Request& request);
void inspect(const Request& request);
/// These become the Python package's commands, which read the arguments that follow the name.
[[noreturn]] void generate(const std::vector<std::string>& arguments);
[[noreturn]] void serve(const std::vector<std::string>& arguments);

}  // namespace cli
