#pragma once

#include <map>

#include "ir/rewrite.h"

namespace tk::cuda {

/// Where equal parts of a product's columns gate each other, as in a gated feed-forward layer or a
/// recurrent cell, deals the columns out so that those that meet are neighbours. The gating then
/// joins the product's epilogue.
class GateInterleaver {
 public:
  explicit GateInterleaver(const Graph& graph);

  /// For a slice. None if it stays.
  Value operator()(const Node& slice, const Rewriter& into);

 private:
  /// A product, and the elementwise steps from it to what is read in `count` parts.
  struct Gates {
    Values chain;
    int64_t count;
    Value product;  ///< In the new graph.
  };

  Value interleaved_weights(Value weights, int64_t count);

  std::map<int, Gates> gates_;                        ///< By the end of the chain.
  std::map<std::pair<int, int64_t>, Value> weights_;  ///< Which unrolled steps share.
};

}  // namespace tk::cuda
