#pragma once

// Running graphs on samples, to see their outputs or the values inside them.

#include <functional>
#include <map>
#include <span>

#include "base/log.h"
#include "format/engine_file.h"

namespace tk::analysis {

/// The inputs of one run, by name.
struct Sample {
  std::string name;  ///< For messages.
  std::map<std::string, Tensor> inputs;
};
using Samples = std::vector<Sample>;
using Tensors = std::vector<Tensor>;

/// Checks a sample and gives the outputs for it.
using Runner = std::function<Tensors(const Sample&)>;
/// Puts an engine on a device. This is all that an analysis knows of devices.
using Loader = std::function<Runner(EngineFile)>;

/// An engine of an optimized graph, for all the sizes that the graph allows.
EngineFile engine_of(std::shared_ptr<const Graph> graph);

/// The graph's symbols in a sample. One that only the data decides counts as 1.
Bindings sizes_in(const Graph& graph, const Sample& sample);

/// A copy of the graph with these outputs in place of its own, and only what they need.
std::shared_ptr<Graph> with_outputs(const Graph& graph, const Values& outputs);
/// A copy in which each node, in subgraphs too, has the origin that `change` makes of its own.
std::shared_ptr<Graph> with_origins(const Graph& graph,
                                    const std::function<Origin(const Origin&)>& change);

/// Whether the node is a branch that the model does not have: it holds the nodes, from its origin
/// on, whose rank depends on the inputs, once for each rank.
bool holds_rank_cases(const Node& node);

/// Values of an optimized graph, and the device to compute them on.
struct Probes {
  const Loader& load;
  std::shared_ptr<const Graph> graph;
  Values values;
};

/// Is given the value at one position of the probes, in one sample: a tensor for each side.
using Observer = std::function<void(size_t position, const Sample&, const Tensors&)>;

/// Runs every side on every sample. The sides have equally many values. Each value is stored, and
/// so is rounded to its type. A long list is taken in several passes, which bounds the memory.
void observe(const std::vector<Probes>& sides, const Samples& samples, const Progress& progress,
             const Observer& observer);

}  // namespace tk::analysis
