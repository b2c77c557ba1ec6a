#pragma once

// What is in a model or an engine, and what a device makes of it.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "kiln/kiln.h"

namespace kiln {

/// One kernel launch, or one call of a library.
struct LayerInfo {
  std::string name;                  ///< The primitives fused in it, as in "conv+add+max".
  std::string tactic;                ///< The kernel that was chosen. Empty until shapes are known.
  std::vector<std::string> nodes;    ///< The names of the model's nodes that it computes.
  std::vector<std::string> outputs;  ///< As in "float32[batch, 64]".
};

struct Description {
  bool from_engine = false;  ///< The session was opened from an engine, not from ONNX.
  std::string device_name;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// For each profile, the ranges of the dynamic inputs.
  std::vector<std::vector<ShapeRange>> profiles;
  std::vector<LayerInfo> layers;

  size_t engine_bytes = 0;
  size_t weight_bytes = 0;  ///< On the device.
  /// The most that a run's intermediate tensors take. Nothing if shapes have no bound.
  std::optional<size_t> activation_bytes;
};

KILN_API Result<Description> describe(const Session& session);
KILN_API Result<Description> describe(const Model& model, const Options& options = {});

/// Empty if the graph proves that requests may be joined along the first axis of every input, and
/// the outputs split again, with no row's result depending on the others. Otherwise the reason,
/// which names the node that mixes them.
KILN_API Result<std::string> why_rows_mix(const Session& session);

}  // namespace kiln
