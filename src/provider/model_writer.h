#pragma once

#include <string>

#include "kiln/kiln.h"
#include "provider/graph.h"

namespace provider {

/// Some nodes of a graph as an ONNX model of their own.
struct WrittenModel {
  std::string bytes;
  std::string path;        ///< Of the whole model, if external data stays in its files.
  size_t graph_start = 0;  ///< The graph is the last field of the bytes.

  kiln::Model model() const { return {bytes.data(), bytes.size(), path}; }
};

/// Its inputs are the `values_entering`, less the constants. The nodes keep their order. One that
/// `is_kept` for later holds all its weights, since their files may change, but for those
/// `left_out`.
WrittenModel write_model(const ort::Graph* graph, const Nodes& nodes, const Values& outputs,
                         bool is_kept = false, const Values& left_out = {});

/// Adds the weights that were left out.
WrittenModel with_weights(const WrittenModel& model, const kiln::Tensors& weights);

/// Fails if an attribute of the node, or of one inside it, cannot be written.
void check_attributes(const ort::Graph* graph, const ort::Node* node);

}  // namespace provider
