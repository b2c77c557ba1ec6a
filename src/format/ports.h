#pragma once

#include <string>
#include <vector>

#include "format/engine_file.h"

namespace tk {

/// An input or an output of an engine.
struct Port {
  std::string name;
  Type type;
  bool is_input = false;
  /// An input whose values decide sizes. Its address is a host address.
  bool is_shape_input = false;
  /// An output with a size that only a run can tell.
  bool is_data_dependent = false;
  std::optional<Dim> rank;  ///< As in `Output`.
  TensorFormat format;
  /// The elements of a shape output, which the host computes from the sizes of the inputs.
  std::optional<Dims> values;
};

/// The inputs in order, then the outputs. An output may have the name of an input.
std::vector<Port> ports_of(const Graph& graph);
/// The same, with the file's formats and shape outputs. Fails on one that does not suit its tensor.
std::vector<Port> ports_of(const EngineFile& file);

/// The input whose elements `node` reads, if it is a `read_dims` of an integer input that is at
/// most reshaped and widened on the way. In a top-level graph, that makes it a shape input.
Value input_read_by(const Node& node);

}  // namespace tk
