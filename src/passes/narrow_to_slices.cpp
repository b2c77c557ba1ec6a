// slice(f(a)) = f(slice(a)) along an axis that f does not mix. A classifier that reads one token of
// a transformer needs only that token's row of the last layer's queries and feed-forward block.

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tk {
namespace {

/// Consecutive elements along one axis.
struct Cut {
  int64_t axis = 0;
  Dim start;
  Dim size;
  bool operator==(const Cut&) const = default;
};

bool keeps_axis(Value slice, int64_t axis) {
  return slice.dim(axis) == slice.input(0).dim(axis) &&
         slice.attributes().dims("starts")[axis] == 0 &&
         slice.attributes().ints("steps")[axis] == 1;
}

/// Whether a part is at most half of the whole where the symbols are large.
bool is_small_part(const Dim& part, const Dim& whole) try {
  const auto large = [](const Atom& symbol) {
    return std::clamp<int64_t>(1024, symbol.range.low, symbol.range.high);
  };
  return substitute(part, large).value() <= substitute(whole, large).value() / 2;
} catch (const Error&) {
  return part.is_constant();  // The sizes outgrow 64 bits.
}

/// If `x` is a slice that drops at least half of one axis. The last is left alone: a cut there
/// would come between a matmul and the elementwise work that joins it.
std::optional<Cut> as_cut(Value x) {
  if (!x.is(Op::slice)) return std::nullopt;
  std::optional<Cut> cut;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (keeps_axis(x, axis)) continue;
    if (cut || axis == x.rank() - 1 || x.attributes().ints("steps")[axis] != 1 ||
        !is_small_part(x.dim(axis), x.input(0).dim(axis))) {
      return std::nullopt;
    }
    cut = Cut{axis, x.attributes().dims("starts")[axis], x.dim(axis)};
  }
  return cut;
}

/// The part of each input that a part of the result needs, where none means all of it.
using Cuts = std::vector<std::optional<Cut>>;

/// Cuts the inputs at `positions`, except where they are broadcast along the axis.
std::optional<Cuts> cut_aligned(Value x, const Cut& cut, std::initializer_list<size_t> positions) {
  Cuts cuts(x.node().inputs.size());
  for (const size_t i : positions) {
    if (i >= cuts.size() || x.input(i).dim(cut.axis) == 1) continue;
    if (x.input(i).dim(cut.axis) != x.dim(cut.axis)) return std::nullopt;
    cuts[i] = cut;
  }
  return cuts;
}

/// Nothing if the node has to be computed whole.
std::optional<Cuts> cut_inputs(Value x, Cut cut) {
  if (x.dim(cut.axis) == 1) return std::nullopt;
  if (is_elementwise(x.op())) return cut_aligned(x, cut, {0, 1, 2});
  const int64_t from_end = x.rank() - cut.axis;
  switch (x.op()) {
    case Op::softmax:
    case Op::normalize: return from_end > 1 ? cut_aligned(x, cut, {0}) : std::nullopt;
    case Op::matmul:
      if (from_end == 1) return std::nullopt;
      return from_end == 2 ? cut_aligned(x, cut, {0}) : cut_aligned(x, cut, {0, 1});
    case Op::attention:
      if (cut.axis != 2 || x.attributes().flag("causal")) return std::nullopt;
      return cut_aligned(x, cut, {0, 3, 4});
    case Op::transpose: cut.axis = x.attributes().ints("order")[cut.axis]; return Cuts{cut};
    case Op::reshape:
      for (const AxisGroup& group : axis_groups(x.input(0).shape(), x.shape())) {
        if (group.to_begin != cut.axis || group.to_end != cut.axis + 1) continue;
        if (group.from_end != group.from_begin + 1) break;
        cut.axis = group.from_begin;
        return Cuts{cut};
      }
      return std::nullopt;
    default: return std::nullopt;
  }
}

class Narrower {
 public:
  explicit Narrower(const Graph& graph) : demands_(graph.value_count()) {
    for (const Node* node : graph.nodes()) {
      for_each_dim(*node, [&](const Dim& dim) {
        for_each_variable(dim, [&](const Atom& symbol) { first_uses_.emplace(symbol.id, node); });
      });
    }
    for (const Output& output : graph.outputs()) demand(output.value, std::nullopt);
    for (size_t i = graph.nodes().size(); i-- > 0;) {
      const Node& node = *graph.nodes()[i];
      const Cuts cuts = plan(node);
      for (size_t j = 0; j < cuts.size(); ++j) demand(node.inputs[j], cuts[j]);
    }
  }

  /// A node that is narrowed is also kept whole, and is dropped because nothing reads that.
  Value narrow(Value x, const Rewriter& into) {
    Demand& wanted = demands_[x.id()];
    if (x.is(Op::slice)) return demands_[x.input(0).id()].part;
    if (!wanted.input_cuts) return {};
    Values inputs = into.inputs(x.node());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<Cut>& cut = (*wanted.input_cuts)[i];
      if (!cut) continue;
      const Value part = demands_[x.input(i).id()].part;
      inputs[i] = part ? part : slice_axis(inputs[i], cut->axis, cut->start, cut->size);
    }
    Shape shape = x.shape();
    shape[wanted.cut->axis] = wanted.cut->size;
    wanted.part = reshape(x.is(Op::reshape) ? inputs[0] : with_inputs(x, inputs), shape);
    return {};
  }

 private:
  struct Demand {
    bool is_read = false;
    std::optional<Cut> cut;  ///< What every reader reads, if they agree.
    std::optional<Cuts> input_cuts;
    Value part;  ///< In the new graph.
  };

  void demand(Value x, const std::optional<Cut>& cut) {
    Demand& wanted = demands_[x.id()];
    wanted.cut = !wanted.is_read || wanted.cut == cut ? cut : std::nullopt;
    wanted.is_read = true;
  }

  /// False if a later host step binds one of its symbols.
  bool is_known_at(const Cut& cut, const Node& node) const {
    bool is_known = true;
    for (const Dim& dim : {cut.start, cut.size}) {
      for_each_variable(dim, [&](const Atom& symbol) {
        const Node& first = *first_uses_.at(symbol.id);
        is_known &= !is_host_step(first.op) || first.id < node.id;
      });
    }
    return is_known;
  }

  Cuts plan(const Node& node) {
    if (node.op == Op::slice) return {as_cut(node.result())};
    if (!is_host_step(node.op)) {
      Demand& wanted = demands_[node.result().id()];
      if (wanted.cut && is_known_at(*wanted.cut, node))
        wanted.input_cuts = cut_inputs(node.result(), *wanted.cut);
      if (wanted.input_cuts) return *wanted.input_cuts;
    }
    return Cuts(node.inputs.size());
  }

  std::vector<Demand> demands_;
  std::map<int, const Node*> first_uses_;  ///< By symbol.
};

}  // namespace

std::shared_ptr<Graph> narrow_to_slices(const Graph& graph) {
  Narrower narrower(graph);
  return rewrite_if_needed(
      graph, [&](const Node& old, Rewriter& into) { return narrower.narrow(old.result(), into); });
}

}  // namespace tk
