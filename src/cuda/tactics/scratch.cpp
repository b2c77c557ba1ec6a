#include "cuda/tactics/scratch.h"

#include "cuda/tactics/query_attention.h"
#include "cuda/tactics/value_columns.h"

namespace tk::cuda {

Need general_need(const Node& node, size_t /*position*/) {
  const bool rereads = node.op == Op::pool || node.op == Op::sort || node.op == Op::suppress;
  return {rereads ? Need::Kind::repeatedly : Need::Kind::once};
}

bool takes_epilogue(const Node& node) { return node.op != Op::scatter && node.op != Op::suppress; }

Dim scratch_size(const Plan& plan, const Group& group, const Gpu& gpu, const Indexer& indexer) {
  const Node& node = group.root().node();
  switch (node.op) {
    case Op::reduce:
    case Op::arg_reduce: return reduce_scratch(node, gpu, indexer);
    case Op::normalize:
    case Op::softmax: return row_scratch(plan, group, gpu, indexer);
    case Op::scan:
    case Op::compact: return scan_scratch(node, gpu, indexer);
    case Op::sort: return sort_scratch(node, gpu, indexer);
    case Op::scatter: return scatter_scratch(node, gpu, indexer);
    case Op::conv: return depthwise_scratch(group, indexer);
    case Op::attention:
      return max(attention_scratch(node, gpu, indexer), value_columns_size(node, gpu, indexer));
    default: return 0;
  }
}

}  // namespace tk::cuda
