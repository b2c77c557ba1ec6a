#pragma once

// What `--json` prints. docs/command-line.md lists the fields.

#include <string>

#include "kiln/benchmark.h"
#include "kiln/describe.h"
#include "kiln/metadata.h"

namespace cli {

std::string to_json(const kiln::Description& description, const kiln::Metadata& metadata);
std::string to_json(const kiln::Session& session, const kiln::Tensors& inputs,
                    const kiln::Benchmark& result);

/// A JSON string, in its quotes.
std::string json_string(const std::string& text);

}  // namespace cli
