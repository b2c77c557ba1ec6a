#pragma once

#include "base/log.h"
#include "ir/graph.h"

namespace tk {

struct OptimizeOptions {
  /// float16 or bfloat16 lowers the float32 work that is safe to lower. The types of the graph's
  /// inputs and outputs never change.
  DType precision = DType::f32;
  /// 0 only folds constants, drops dead nodes and lowers the precision.
  int level = 3;
  Log log;
  Progress progress;
  /// Quantize weights to 4 bits, and log the error. None may be refittable.
  bool int4 = false;
};

/// Runs the rewrites that hold for every device, on subgraphs too. The result is deterministic.
std::shared_ptr<Graph> optimize(const Graph& graph, const OptimizeOptions& options);

}  // namespace tk
