#pragma once

#include "flags.h"

namespace cli::trtexec {

/// Prints the times in the lines that scripts parse, and whatever else was asked for.
void report(const kiln::Tensors& inputs, const kiln::Benchmark& result, const Settings& settings);

/// Writes the files of --saveDebugTensors and --saveAllDebugTensors.
void save_debug_tensors(const kiln::Tensors& tensors, const Settings& settings);

}  // namespace cli::trtexec
