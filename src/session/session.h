#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "base/hash.h"
#include "kiln/kiln.h"
#include "session/host_runner.h"
#include "session/turn.h"
#include "session/work_queue.h"

namespace tk::api {

class ModelSource;

using InputNames = std::set<std::string>;

/// What it takes to build a model again, with some of its defaults as inputs.
struct OptionalInputs {
  std::vector<kiln::TensorInfo> infos;
  std::string path;
  std::optional<Bytes> bytes;  ///< If they cannot be read from the path again.
  Digest checksum;
};

/// An engine on its device, and the milliseconds that each step took to get it there.
struct LoadedEngine {
  std::shared_ptr<const Engine> engine;
  DeviceOptions options;
  bool was_built = false;
  double build_ms = 0;
  double device_ms = 0;
  double load_ms = 0;
  OptionalInputs optional_inputs;
};

}  // namespace tk::api

namespace kiln {

struct SessionState {
  SessionState(tk::api::ModelSource source, const Options& options);
  static Session open(tk::api::ModelSource source, const Options& options);
  static SessionState& of(const Session& session) { return *session.state_; }

  /// The caller holds `turn`.
  Tensors run(const Tensors& given) { return run(given, runner); }
  Tensors run(const Tensors& given, tk::api::HostRunner& with);
  /// `runner`, unless optional inputs are given. The first call with a set of those builds an
  /// engine that takes them. The caller does not hold `turn`.
  template <class Inputs>
  tk::api::HostRunner& runner_for(const Inputs& given) {
    tk::api::InputNames names;
    for (const auto& input : given) {
      if (std::ranges::count(loaded.optional_inputs.infos, input.name, &TensorInfo::name) > 0)
        names.insert(input.name);
    }
    return names.empty() ? runner : runner_taking(names);
  }
  tk::api::HostRunner& runner_taking(const tk::api::InputNames& names);

  const Options options;
  const tk::api::LoadedEngine loaded;
  const std::vector<TensorInfo> inputs;
  const std::vector<TensorInfo> outputs;
  const std::string device_name;
  const tk::ContextOptions context_options;

  tk::api::Turn turn;  ///< Guards the three below.
  tk::api::HostRunner runner;
  std::map<tk::api::InputNames, tk::api::HostRunner> further_runners;
  std::optional<double> first_run_ms;

  const pid_t process;  ///< That opened it. A forked child lacks the queue's thread.
  /// Last, so that its jobs finish before anything that they use goes.
  tk::api::WorkQueue queue;
};

}  // namespace kiln
