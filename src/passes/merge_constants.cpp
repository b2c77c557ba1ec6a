#include "base/flat_map.h"
#include "ir/derivation.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace tk {
namespace {

struct ContentsHash {
  size_t operator()(const Tensor* tensor) const {
    uint64_t hash = digest(tensor->bytes().view()).low;
    for (const int64_t size : tensor->shape()) hash = hash_combine(hash, size);
    return hash;
  }
};

struct SameContents {
  bool operator()(const Tensor* a, const Tensor* b) const {
    return a->dtype() == b->dtype() && a->shape() == b->shape() &&
           a->bytes().view() == b->bytes().view();
  }
};

}  // namespace

std::shared_ptr<Graph> merge_constants(const Graph& graph) {
  FlatMap<const Tensor*, Value, ContentsHash, SameContents> first;
  return rewrite_if_needed(graph, [&](const Node& old, Rewriter& into) {
    const Tensor* tensor = old.result().constant();
    if (tensor == nullptr || is_refittable(*tensor)) return Value();
    const auto [twin, is_new] = first.insert(tensor, old.result());
    return is_new ? Value() : into[*twin];
  });
}

}  // namespace tk
