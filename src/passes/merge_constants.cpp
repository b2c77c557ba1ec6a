#include <map>
#include <tuple>

#include "base/hash.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace tk {

std::shared_ptr<Graph> merge_constants(const Graph& graph) {
  std::map<std::tuple<DType, Ints, Digest>, Value> first;
  return rewrite(graph, [&](const Node& old, Rewriter& into) {
    const Tensor* tensor = old.result().constant();
    if (tensor == nullptr) return Value();
    const auto [entry, is_new] = first.try_emplace(
        {tensor->dtype(), tensor->shape(), digest(tensor->bytes().view())}, old.result());
    const bool same = !is_new && entry->second.constant()->bytes().view() == tensor->bytes().view();
    return same ? into[entry->second] : Value();
  });
}

}  // namespace tk
