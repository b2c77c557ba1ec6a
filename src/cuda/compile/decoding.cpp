#include "cuda/compile/decoding.h"

namespace tk::cuda {
namespace {

bool may_be_one(const Dim& size) {
  return size == 1 || (size.symbol_id() && size.range().low <= 1 && size.range().high >= 1);
}

void fix_at_one(const Dim& size, Bindings& fixed) {
  if (const auto symbol = size.symbol_id(); symbol && may_be_one(size)) fixed.bind(*symbol, 1);
}

}  // namespace

std::vector<Bindings> decoding_sizes(const Graph& graph) {
  Bindings one_query;
  Bindings one_row;
  for (const Node* node : graph.nodes()) {
    if (node->op != Op::attention) continue;
    const Shape& q = node->inputs[0].shape();
    const Dim& keys = node->inputs[1].dim(2);
    if (keys.is_constant() || keys == q[2] || !may_be_one(q[2])) continue;
    fix_at_one(q[2], one_query);
    fix_at_one(q[2], one_row);
    fix_at_one(q[0], one_row);
  }
  std::vector<Bindings> sizes;
  if (one_row != one_query) sizes.push_back(one_row);
  if (one_query != Bindings()) sizes.push_back(one_query);
  return sizes;
}

}  // namespace tk::cuda
