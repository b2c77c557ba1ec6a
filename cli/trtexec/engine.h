#pragma once

// The steps that go through TensorRT's API: all up to an engine that is ready to run.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "flags.h"

namespace cli::trtexec {

/// A serialized engine.
struct Plan {
  std::shared_ptr<const void> owner;
  std::string_view bytes;
};

void load_plugins(const Settings& settings);

/// Loads the engine or builds it, and saves it. Neither needs a device.
Plan obtain_plan(const Settings& settings);

/// Builds an engine whose outputs are the tensors of --markDebug too.
Plan build_debugging_plan(Settings settings);

/// Prints what made the engine, or how long loading it takes.
void report_version(const Plan& plan, const Settings& settings);
void time_deserialization(const Plan& plan, const Settings& settings);

/// What inference needs to know of an input beyond its type.
struct InputDefaults {
  std::string name;
  bool decides_shapes = false;  ///< Then a shape on the command line means its values.
  kiln::Shape usual;            ///< By the chosen profile. -1 where that has no bound.
  std::vector<int64_t> usual_values;
};

/// Loads the plan, refits it in place if that is asked for or needed, and reports on the engine.
std::vector<InputDefaults> prepare_engine(Plan& plan, const Settings& settings);

}  // namespace cli::trtexec
