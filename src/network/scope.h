#pragma once

#include "base/flat_map.h"
#include "network/operand.h"
#include "network/region.h"

namespace tk {

/// One lowering of one block: what each of its tensors became. A function, or a branch that is
/// always taken, has a scope of its own in the region of its caller.
class Scope {
 public:
  Scope(const Network& network, Region& region, PrecisionConstraints constraints)
      : network_(network), region_(region), constraints_(constraints) {}

  Region& region() const { return region_; }

  /// Lowers what `wanted` needs of `block`, whose inputs are `arguments`.
  Operands lower(const Block& block, const Operands& arguments, const NetworkTensors& wanted);
  /// Lowers a block that this one holds into `region`, which is this one's or a subgraph of it.
  Operands lower_inner(const Block& block, Region& region, const Operands& arguments);

  /// The steps of `lower`, for `lower_by_cases`. A nested scope sees the tensors of this one.
  Scope nested(Region& region) { return {*this, region, this}; }
  void define(const NetworkTensor& tensor, Operand operand);
  void lower_node(const NetworkNode& node);
  Operand find(const NetworkTensor* tensor) const;

 private:
  Scope(Scope& caller, Region& region, const Scope* outer);

  NetworkAttributes resolve_attributes(const NetworkNode& node) const;
  Operands apply(const NetworkNode& node, const Operands& inputs);

  const Network& network_;
  Region& region_;
  PrecisionConstraints constraints_;
  std::optional<DType> outer_precision_;  ///< Of the node that holds or calls this block.
  std::optional<DType> precision_;        ///< Of the node that is being lowered.
  Scope* root_ = this;
  const Scope* outer_ = nullptr;
  const NetworkAttributes* call_attributes_ = nullptr;
  int depth_ = 0;
  int64_t lowered_nodes_ = 0;  ///< Counted in the root.
  FlatMap<const NetworkTensor*, Operand> operands_;
};

}  // namespace tk
