#pragma once

#include <span>

#include "ir/graph.h"

namespace tk {

/// Computes one node on the host into `result`, which has the node's type under `bindings`.
/// Takes every primitive and element type, but for `input` and the host steps.
void evaluate(const Node& node, std::span<const Tensor> inputs, const Bindings& bindings,
              const Tensor& result);

/// The same into a new tensor. A constant, or a reshape, shares its data. The result has a
/// derivation if an input has one.
Tensor evaluate(const Node& node, std::span<const Tensor> inputs, const Bindings& bindings = {});

/// Whether it holds neither an infinity nor a NaN.
bool is_finite(const Tensor& tensor);
/// Among the finite elements of a float32 tensor.
float largest_magnitude(const Tensor& tensor);

/// Runs a graph without host steps node by node, with its symbols bound from the inputs' shapes.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace tk
