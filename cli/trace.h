#pragma once

#include <string>

#include "kiln/benchmark.h"

namespace cli {

/// For calling before the benchmark.
void check_trace_file(const std::string& path, const std::string& model);

/// In the Trace Event format, which Perfetto opens. A benchmark holds durations, so the slices of
/// each track are laid end to end.
std::string trace_of(const std::string& model, const std::string& device,
                     const kiln::Benchmark& result);

}  // namespace cli
