#pragma once

// Seeded random graphs with dynamic shapes, for comparing two ways of running one graph.

#include "ir/graph.h"

namespace tk {

struct RandomGraphOptions {
  int steps = 10;             ///< A step is one primitive, or a pattern of them such as attention.
  int64_t max_length = 9;     ///< Of the dynamic sequence axis. Raise it to cross a kernel's tiles.
  bool only_float32 = false;  ///< Among the float types.
};

struct RandomGraph {
  std::shared_ptr<Graph> graph;
  /// For `mismatch`, between runs that differ in the order of sums and in where they round.
  double tolerance = 0;
};

/// A graph without host steps. Its values stay moderate, and whatever is discontinuous (comparing,
/// rounding, sorting) reads only values that every correct run computes exactly.
RandomGraph random_graph(uint64_t seed, const RandomGraphOptions& options = {});

/// Inputs for any graph whose input symbols have upper bounds; the seed also chooses their sizes.
/// Floats are multiples of 1/8 in [-2, 2], and integers lie in [-4, 4].
std::vector<Tensor> random_inputs(const Graph& graph, uint64_t seed);

/// The first difference, in words, or an empty string. Integers, infinities and NaN must agree;
/// other floats may differ by `tolerance` times the tensor's largest finite magnitude, or times 1.
std::string mismatch(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual,
                     double tolerance);

/// The value of the environment variable KILN_RANDOM_GRAPHS, or `usual`.
int random_graph_count(int usual);

}  // namespace tk
