#pragma once

#include <mutex>
#include <optional>

#include "kiln/kiln.h"
#include "session/host_runner.h"
#include "session/turn.h"
#include "session/work_queue.h"

namespace tk::api {

/// An engine on its device, and the milliseconds that each step took to get it there.
struct LoadedEngine {
  std::shared_ptr<const Engine> engine;
  DeviceOptions options;
  bool was_built = false;
  double build_ms = 0;
  double device_ms = 0;
  double load_ms = 0;
};

}  // namespace tk::api

namespace kiln {

struct SessionState {
  SessionState(const Model& model, const Options& options);
  static SessionState& of(const Session& session) { return *session.state_; }

  /// The caller holds `turn`.
  Tensors run(const Tensors& given);

  const Options options;
  const tk::api::LoadedEngine loaded;
  const std::vector<TensorInfo> inputs;
  const std::vector<TensorInfo> outputs;
  const std::string device_name;
  const tk::ContextOptions context_options;

  tk::api::Turn turn;  ///< Guards the two below.
  tk::api::HostRunner runner;
  std::optional<double> first_run_ms;

  const pid_t process;  ///< That opened it. A forked child lacks the queue's thread.
  /// Last, so that its jobs finish before anything that they use goes.
  tk::api::WorkQueue queue;
};

}  // namespace kiln
