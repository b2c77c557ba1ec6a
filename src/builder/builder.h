#pragma once

#include "base/log.h"
#include "format/engine_file.h"
#include "network/lower.h"

namespace tk {

struct BuildConfig {
  EngineSettings settings;
  /// A profile may leave inputs out. Their dynamic dimensions take the bounds of a dimension of the
  /// same name, or else any size. No profile is the same as one that is empty.
  std::vector<Profile> profiles;
  std::vector<PluginLibrary> libraries;  ///< For the engine to carry.
  /// Refuse a network whose memory the profiles do not bound.
  bool requires_bounded_memory = false;
  Log log;
  Progress progress;
  PrecisionConstraints constraints = PrecisionConstraints::prefer;
  /// If set, it gives the graph to optimize in place of the lowered one, or null to keep that.
  std::function<std::shared_ptr<Graph>(const Graph&, const LoweredTensors&)> adapt;
  /// What a refit checks a model against, if that is not the `structure_of` the network itself.
  std::optional<std::vector<uint64_t>> structure;
  bool int4 = false;  ///< Quantize weights to 4 bits. It rules out a refit.
};

/// The bytes of an engine file, which borrow nothing from the network. It needs no device.
Bytes build_engine(const Network& network, const BuildConfig& config);

}  // namespace tk
