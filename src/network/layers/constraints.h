#pragma once

#include <functional>

#include "network/network.h"
#include "network/operand.h"

namespace tk {

/// The precision and the output types of one node, as far as the build follows them. They change
/// what is rounded, and never the type of a tensor.
class NodeConstraints {
 public:
  using Lowering = std::function<Operands(const Operands&)>;

  /// `inherited` is the precision of the node around this one.
  NodeConstraints(const NetworkNode& node, std::optional<DType> inherited,
                  PrecisionConstraints mode);

  std::optional<DType> precision() const { return precision_; }
  /// Whether the build's own precision must leave the node alone.
  bool keeps_precision() const;
  /// Calls `lower` with the real inputs in the precision, and converts its results back. Under
  /// `obey`, fails on a quantized type that the node does not have.
  Operands compute(const Operands& inputs, const Lowering& lower) const;
  /// Rounds the real results to their output types.
  void round(Operands& results) const;

 private:
  Operands convert(const Operands& inputs, const Lowering& lower) const;

  const NetworkNode& node_;
  PrecisionConstraints mode_;
  std::optional<DType> precision_;
  std::vector<std::optional<DType>> output_types_;
};

}  // namespace tk
