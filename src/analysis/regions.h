#pragma once

// The regions of a model that half precision can be kept out of.

#include "analysis/sensitivity.h"

namespace tk::analysis {

/// What must stay in float32 because the samples take it near the end of float16's range: each
/// float16 node that gives or reads such values. `graph` is optimized, and not yet lowered.
std::vector<KeptRegion> find_large_regions(const std::shared_ptr<const Graph>& graph,
                                           const Loader& load, const Samples& samples,
                                           const Progress& progress);

/// A contraction with what follows it up to the next, or what comes before the first.
struct Stretch {
  Origin nodes;
  double work = 0;
};
/// Cuts an optimized graph into stretches, and its subgraphs too.
std::vector<Stretch> find_stretches(const Graph& graph, const Samples& samples);

/// A copy of the graph in which lowering the precision leaves these nodes as they are.
std::shared_ptr<Graph> keep_precision(const Graph& graph, const std::vector<KeptRegion>& regions);

}  // namespace tk::analysis
