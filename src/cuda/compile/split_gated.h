#pragma once

#include "ir/rewrite.h"

namespace tk::cuda {

/// A gated layer multiplies the two halves of one product's columns. With many rows it is faster as
/// two products, of which the second has the gating as its epilogue.
class GatedSplitter {
 public:
  explicit GatedSplitter(const Graph& graph) : uses_(graph) {}

  /// For a matmul, an add or a slice. None if the node stays.
  Value operator()(const Node& node, const Rewriter& into) const;

 private:
  bool is_gated_product(Value x) const;
  bool is_biased_product(Value x) const;
  bool is_read_in_halves(Value x) const;

  Uses uses_;
};

}  // namespace tk::cuda
