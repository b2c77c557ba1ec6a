#pragma once

#include <map>
#include <optional>

#include "base/hash.h"
#include "base/log.h"
#include "ir/graph.h"
#include "passes/fit_blocks.h"

namespace tk {

/// The pass that stores the weights of matmuls and embeddings in 4 bits, as MatMulNBits has them.
/// One serves a graph and its subgraphs, so that equal matrices are quantized and stored once.
class WeightQuantizer {
 public:
  /// `precision` is the build's, which the scales of float32 weights take.
  WeightQuantizer(DType precision, Log log) : precision_(precision), log_(std::move(log)) {}

  /// As the passes of `passes.h`. It leaves the embeddings for `arrange_blocks`.
  std::shared_ptr<Graph> run(const Graph& graph);
  /// Logs what all runs have saved and at what error, or warns that they found nothing.
  void report() const;

 private:
  using Contents = std::pair<Digest, Ints>;  ///< Of the bytes, and the shape.

  /// Null if 4 bits cannot hold the matrix, or if it is new and `only_known`.
  const FittedBlocks* fit(const Tensor& matrix, const Origin& reader, bool only_known);

  DType precision_;
  Log log_;
  std::map<Contents, std::optional<FittedBlocks>> fitted_;
  size_t float_bytes_ = 0;
  double worst_error_ = 0;
  Origin worst_reader_;
};

}  // namespace tk
