#include "cpu/split_batches.h"

#include "cpu/weights.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk::cpu {

std::shared_ptr<const Graph> split_batches(std::shared_ptr<const Graph> graph) {
  constexpr int64_t kMostMatrices = 4;
  constexpr int64_t kLeastWeights = 1 << 12;
  const std::shared_ptr<const Graph> split =
      rewrite_if_needed(*graph, [](const Node& old, Rewriter& into) {
        if (old.op != Op::matmul || old.types[0].dtype != DType::f32) return Value();
        const Value weights = old.inputs[1];
        if (weights.rank() != 3 || !is_weight(weights) || old.inputs[0].dim(0) != weights.dim(0))
          return Value();
        const int64_t count = weights.dim(0).value();
        if (count < 2 || count > kMostMatrices ||
            product(weights.shape()).value() < count * kLeastWeights)
          return Value();
        Values products;
        for (int64_t i = 0; i < count; ++i) {
          const Value rows = slice_axis(into[old.inputs[0]], 0, i, 1);
          products.push_back(matmul(rows, slice_axis(into[weights], 0, i, 1)));
        }
        return concat(products, 0);
      });
  return split ? split : graph;
}

}  // namespace tk::cpu
