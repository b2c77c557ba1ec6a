#include <map>
#include <tuple>

#include "base/content_keys.h"
#include "ir/derivation.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace tk {

std::shared_ptr<Graph> merge_constants(const Graph& graph) {
  ContentKeys keys;
  std::map<std::tuple<uint64_t, uint64_t, DType, Ints>, Value> first;
  return rewrite_if_needed(graph, [&](const Node& old, Rewriter& into) {
    const Tensor* tensor = old.result().constant();
    if (tensor == nullptr || is_refittable(*tensor)) return Value();
    const auto [low, high] = keys.of(tensor->bytes().view());
    const auto [twin, is_new] =
        first.try_emplace({low, high, tensor->dtype(), tensor->shape()}, old.result());
    return is_new ? Value() : into[twin->second];
  });
}

}  // namespace tk
