#pragma once

// ONNX Runtime's graphs and tensors, in Tensorkiln's terms.

#include <optional>
#include <string>
#include <vector>

#include "kiln/tensor.h"
#include "provider/abi.h"

namespace provider {

using Nodes = std::vector<const ort::Node*>;
using Values = std::vector<const ort::ValueInfo*>;

/// What is known of a tensor before a run.
struct Declared {
  kiln::DataType type = kiln::DataType::float32;
  std::optional<kiln::Shape> shape;  ///< -1 where a size is dynamic.
  std::vector<const char*> names;    ///< Of the sizes; empty text for none.
};

/// Nothing unless it is a tensor of a numeric type.
std::optional<Declared> declared(const ort::ValueInfo* value);

/// Borrows the data. It fails unless the type is numeric.
kiln::Tensor view_of(const ort::Value* tensor);

/// The inputs that are given, and what its subgraphs read from outside them.
Values values_read(const ort::Node* node);
/// The outputs that are wanted.
Values values_written(const ort::Node* node);
/// What the nodes, which are in order, read but do not compute, each once.
Values values_entering(const Nodes& nodes);

/// A branch, or the body of a loop.
struct Subgraph {
  const char* attribute = nullptr;
  const ort::Graph* graph = nullptr;
};

std::vector<Subgraph> subgraphs_of(const ort::Node* node);

std::vector<std::string> names_of(const Values& values);
/// As in "'conv1' (Conv)".
std::string describe(const ort::Node* node);

}  // namespace provider
