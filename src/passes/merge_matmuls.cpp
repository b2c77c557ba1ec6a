// x a + p, x b + q, ... = slices of x [a b ...] + [p q ...]: queries, keys and values, or a gate
// and what it gates, in one launch that reads x once.

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tk {
namespace {

/// Each slice starts on a 16-byte boundary in half precision, so that readers can load vectors.
constexpr int64_t kColumnAlignment = 8;

struct Member {
  Value product;
  Value bias;    ///< May be none.
  Value result;  ///< With the bias.
};

bool has_only_last_axes(Value x, int count) {
  return product(Shape(x.shape().begin(), x.shape().end() - count)) == 1;
}

class Merger {
 public:
  explicit Merger(const Graph& graph)
      : uses_(graph), slices_(graph.value_count()), seen_(graph.value_count()) {}

  Value merge(Value x, Rewriter& into) {
    if (is_candidate(x) && !seen_[x.input(0).id()]) {
      seen_[x.input(0).id()] = true;
      const std::vector<Member> members = products_of(x.input(0));
      if (members.size() > 1) emit(members, into);
    }
    return slices_[x.id()];
  }

 private:
  bool is_candidate(Value x) const {
    return x.is(Op::matmul) && !x.input(0).is(Op::constant) &&
           is_replaceable_constant(x.input(1), uses_) && has_only_last_axes(x.input(1), 2) &&
           x.dim(-1).value() % kColumnAlignment == 0;
  }

  std::vector<Member> products_of(Value left) const {
    std::vector<Member> members;
    for (const Node* reader : uses_.readers(left)) {
      if (reader->op != Op::matmul || !is_candidate(reader->result())) continue;
      const Value x = reader->result();
      Member& member = members.emplace_back(Member{x, {}, x});
      if (uses_.count(x) != 1 || uses_.is_output(x) || uses_.readers(x)[0]->op != Op::add) continue;
      const Value sum = uses_.readers(x)[0]->result();
      const Value bias = sum.input(1);
      if (bias.is(Op::constant) && has_only_last_axes(bias, 1) && sum.shape() == x.shape()) {
        member = {x, bias, sum};
      }
    }
    return members;
  }

  /// Later members' constants are not in the new graph yet, so they are added again.
  void emit(const std::vector<Member>& members, Rewriter& into) {
    Graph& graph = into.graph();
    Values weights;
    Values biases;
    bool any_bias = false;
    for (const Member& member : members) {
      into.absorb(member.product.node());
      into.absorb(member.result.node());
      weights.push_back(constant(graph, *member.product.input(1).constant()));
      const Value bias = member.bias ? constant(graph, *member.bias.constant())
                                     : scalar(graph, member.product.dtype(), -0.0);
      biases.push_back(expand(reshape(bias, {product(bias.shape())}), {member.product.dim(-1)}));
      any_bias = any_bias || member.bias;
    }
    Value merged = matmul(into[members[0].product.input(0)], concat(weights, -1));
    if (any_bias) merged = merged + concat(biases, 0);
    Dim start = 0;
    for (const Member& member : members) {
      graph.set_origin(member.result.node().origin);
      slices_[member.result.id()] = slice_axis(merged, -1, start, member.result.dim(-1));
      start = start + member.result.dim(-1);
    }
  }

  Uses uses_;
  Values slices_;
  std::vector<bool> seen_;
};

}  // namespace

std::shared_ptr<Graph> merge_matmuls(const Graph& graph) {
  Merger merger(graph);
  return rewrite(graph,
                 [&](const Node& old, Rewriter& into) { return merger.merge(old.result(), into); });
}

}  // namespace tk
