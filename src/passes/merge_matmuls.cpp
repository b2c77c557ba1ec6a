// x a + p, x b + q, ... = slices of x [a b ...] + [p q ...]: queries, keys and values, or a gate
// and what it gates, in one launch that reads x once.

#include <algorithm>
#include <array>
#include <set>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk {
namespace {

/// Each slice starts on a 16-byte boundary in half precision, so that readers can load vectors.
constexpr int64_t kColumnAlignment = 8;

struct Member {
  Value product;
  Value scale;  ///< May be none, as may the bias.
  Value bias;
  Value result;  ///< With both.
};

bool has_only_last_axes(Value x, int count) {
  return product(Shape(x.shape().begin(), x.shape().end() - count)) == 1;
}

Value stored_weights(Value product) {
  return is_quantized_contraction(product) ? product.input(1).input(0) : product.input(1);
}

/// The members' scales or biases side by side, with `neutral` for those that have none; or none.
Value joined(Graph& graph, const std::vector<Member>& members, Value Member::* field,
             double neutral) {
  Values parts;
  bool any = false;
  for (const Member& member : members) {
    const Value old = member.*field;
    const Value part =
        old ? constant(graph, *old.constant()) : scalar(graph, member.product.dtype(), neutral);
    parts.push_back(expand(reshape(part, {product(part.shape())}), {member.product.dim(-1)}));
    any = any || old;
  }
  return any ? concat(parts, 0) : Value();
}

class Merger {
 public:
  explicit Merger(const Graph& graph)
      : uses_(graph), slices_(graph.value_count()), seen_(graph.value_count()) {}

  Value merge(Value x, Rewriter& into) {
    if (is_candidate(x) && !seen_[x.input(0).id()]) {
      seen_[x.input(0).id()] = true;
      for (std::vector<Member>& members : teams_among(products_like(x))) {
        if (members.size() > 1) emit(std::move(members), into);
      }
    }
    return slices_[x.id()];
  }

 private:
  bool is_candidate(Value x) const {
    return x.is(Op::matmul) && !x.input(0).is(Op::constant) &&
           is_replaceable_constant(stored_weights(x), uses_) &&
           (x.input(1).is(Op::constant) || uses_.count(x.input(1)) == 1) &&
           has_only_last_axes(x.input(1), 2) && x.dim(-1).value() % kColumnAlignment == 0;
  }

  /// None unless `x` has just one reader, and that is elementwise.
  Value sole_reader(Value x) const {
    if (uses_.count(x) != 1 || uses_.is_output(x)) return {};
    return is_elementwise(uses_.readers(x)[0]->op) ? uses_.readers(x)[0]->result() : Value();
  }

  /// If `op` applies a constant for each column to `result`, moves on to that and gives the
  /// constant.
  Value take_columnwise(Op op, Value& result) const {
    const Value next = sole_reader(result);
    if (!next.is(op) || !next.input(1).is(Op::constant) || !has_only_last_axes(next.input(1), 1) ||
        next.shape() != result.shape()) {
      return {};
    }
    result = next;
    return next.input(1);
  }

  /// The matmuls that can be merged with `first`, and itself.
  std::vector<Member> products_like(Value first) const {
    std::vector<Member> members;
    for (const Node* reader : uses_.readers(first.input(0))) {
      if (reader->op != Op::matmul || !is_candidate(reader->result())) continue;
      const Value x = reader->result();
      if (stored_weights(x).dtype() != stored_weights(first).dtype()) continue;
      Member& member = members.emplace_back(Member{.product = x, .result = x});
      if (is_quantized_contraction(x)) member.scale = take_columnwise(Op::mul, member.result);
      member.bias = take_columnwise(Op::add, member.result);
    }
    return members;
  }

  /// The members, and what arithmetic makes of them and constants alone.
  std::set<const Node*> arithmetic_on(const std::vector<Member>& members) const {
    std::set<const Node*> nodes;
    Values pending;
    std::ranges::transform(members, std::back_inserter(pending), &Member::result);
    const auto is_known = [&](Value x) { return x.is(Op::constant) || nodes.contains(&x.node()); };
    for (size_t next = 0; next < pending.size(); ++next) {
      if (!nodes.insert(&pending[next].node()).second) continue;
      for (const Node* reader : uses_.readers(pending[next])) {
        if (is_elementwise(reader->op) && std::ranges::all_of(reader->inputs, is_known))
          pending.push_back(reader->result());
      }
    }
    return nodes;
  }

  /// Those that an activation leads to another product, and the rest. A feed-forward layer beside
  /// attention so stays a product of its own, whose epilogue can take the activation.
  std::array<std::vector<Member>, 2> teams_among(const std::vector<Member>& members) const {
    const std::set<const Node*> arithmetic = arithmetic_on(members);
    const auto last_reader = [&](Value x) {
      return uses_.readers(x).empty() ? nullptr : uses_.readers(x).back();
    };
    std::array<std::vector<Member>, 2> teams;
    for (const Member& member : members) {
      Value x = member.result;
      while (arithmetic.contains(last_reader(x))) x = last_reader(x)->result();
      const Node* end = last_reader(x);
      const bool is_hidden =
          x != member.result && end != nullptr && (end->op == Op::matmul || end->op == Op::concat);
      teams[is_hidden ? 1 : 0].push_back(member);
    }
    return teams;
  }

  /// The sums of a quantized matmul are float32, so they are narrowed before they are sliced. This
  /// applies what all members do next, up to a cast.
  Value with_common_tail(Value merged, std::vector<Member>& members, const Rewriter& into) const {
    while (!merged.is(Op::cast)) {
      const Value step = sole_reader(members[0].result);
      const auto takes_step = [&](const Member& member) {
        const Value next = sole_reader(member.result);
        return next.is(step.op()) && next.dtype() == step.dtype() &&
               (!next.is(Op::cast) ||
                next.attributes().flag("saturate") == step.attributes().flag("saturate"));
      };
      if (!step || step.node().inputs.size() != 1 ||
          !std::all_of(members.begin(), members.end(), takes_step)) {
        break;
      }
      for (Member& member : members) {
        member.result = sole_reader(member.result);
        into.absorb(member.result.node());
      }
      merged = with_inputs(step, {merged});
    }
    return merged;
  }

  /// Later members' constants are not in the new graph yet, so they are added again.
  void emit(std::vector<Member> members, Rewriter& into) {
    Graph& graph = into.graph();
    const Value first = members[0].product;
    Values weights;
    for (const Member& member : members) {
      into.absorb(member.product.node());
      into.absorb(member.result.node());
      weights.push_back(constant(graph, *stored_weights(member.product).constant()));
    }
    Value merged = matmul(into[first.input(0)], cast(concat(weights, -1), first.dtype()));
    if (const Value scales = joined(graph, members, &Member::scale, 1)) merged = merged * scales;
    if (const Value biases = joined(graph, members, &Member::bias, -0.0)) merged = merged + biases;
    if (is_quantized_contraction(first)) merged = with_common_tail(merged, members, into);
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
  return rewrite_if_needed(
      graph, [&](const Node& old, Rewriter& into) { return merger.merge(old.result(), into); });
}

}  // namespace tk
