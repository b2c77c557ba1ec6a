#include "network/assumption.h"

#include "ir/ops.h"

namespace tk {

void require_for_rank(Graph& graph, const Dim& holds, std::string message) {
  graph.require(holds, std::move(message));
  const Dims unused = {graph.new_symbol("check", Range::any())};
  graph.add(Op::read_dims, {dims_tensor(graph, {holds}, {1})},
            {{"symbols", unused}, {"check", int64_t{1}}});
}

}  // namespace tk
