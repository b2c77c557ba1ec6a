#include "cuda/tactics/scratch.h"

namespace tk::cuda {

Need general_need(const Node& node, size_t /*position*/) {
  const bool rereads = node.op == Op::pool || node.op == Op::sort || node.op == Op::suppress;
  return {rereads ? Need::Kind::repeatedly : Need::Kind::once};
}

bool takes_epilogue(const Node& node) { return node.op != Op::scatter && node.op != Op::suppress; }

Dim scratch_size(const Plan&, const Group&, const Gpu&, const Indexer&) { return 0; }

}  // namespace tk::cuda
