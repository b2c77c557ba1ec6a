#include "cuda/compile/merge_quantized.h"

#include <algorithm>
#include <map>

#include "cuda/tactics/quantized_weights.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk::cuda {
namespace {

/// The weights of more would be too long an expression for a plan to compute where it is read.
constexpr size_t kMostMembers = 3;

std::optional<BlockQuantized> weights_of(const Node& node) {
  if (node.op != Op::matmul || node.types[0].dtype != DType::f16) return std::nullopt;
  std::optional<BlockQuantized> weights = as_block_quantized(node.inputs[1]);
  // Each slice starts on a 16-byte boundary, so that readers can load vectors.
  return weights && weights->columns % 8 == 0 ? weights : std::nullopt;
}

/// An expression of constants, which the new graph may not have reached yet.
Value copied(Value value, Graph& into) {
  Values inputs;
  for (const Value input : value.node().inputs) inputs.push_back(copied(input, into));
  return into.add(value.op(), inputs, value.attributes()).result();
}

/// Along the last axis, one after the other or in turns.
Value joined(const Values& parts, bool alternate, Graph& into) {
  Values copies;
  for (const Value part : parts) {
    Shape shape = part.shape();
    if (alternate) shape.emplace_back(1);
    copies.push_back(reshape(copied(part, into), shape));
  }
  Shape shape = parts[0].shape();
  shape.back() = shape.back() * std::ssize(parts);
  return alternate ? reshape(concat(copies, -1), shape) : concat(copies, -1);
}

class Merger {
 public:
  explicit Merger(const Graph& graph) : uses_(graph) {}

  Value merge(const Node& node, const Rewriter& into) {
    if (!slices_.contains(node.result().id())) {
      if (const Values members = products_like(node); members.size() > 1) emit(members, into);
    }
    const auto found = slices_.find(node.result().id());
    return found == slices_.end() ? Value() : found->second;
  }

 private:
  Values products_like(const Node& first) const {
    const std::optional<BlockQuantized> form = weights_of(first);
    if (!form) return {};
    Values members;
    for (const Node* reader : uses_.readers(first.inputs[0])) {
      const std::optional<BlockQuantized> weights = weights_of(*reader);
      if (weights && reader->inputs[0] == first.inputs[0] &&
          reader->first_value >= first.first_value && !slices_.contains(reader->result().id()) &&
          members.size() < kMostMembers && QuantizedWeights::are_alike(*form, *weights)) {
        members.push_back(reader->result());
      }
    }
    return members;
  }

  /// The sum of a product and a constant for each column, if nothing else reads the product.
  Value biased(Value product) const {
    if (uses_.count(product) != 1 || uses_.is_output(product)) return {};
    const Value sum = uses_.readers(product)[0]->result();
    const bool is_bias = sum.is(Op::add) && sum.input(1).is(Op::constant) &&
                         sum.input(1).dim(-1) == product.dim(-1) &&
                         tk::product(sum.input(1).shape()) == product.dim(-1);
    return is_bias ? sum : Value();
  }

  /// Two results that only arithmetic reads, as a gate and what it gates, meet in an epilogue if
  /// their columns alternate.
  bool are_gates(const Values& results) const {
    const auto is_arithmetic = [](const Node* reader) { return is_elementwise(reader->op); };
    return results.size() == 2 && results[0].shape() == results[1].shape() &&
           std::ranges::all_of(results, [&](Value x) {
             return !uses_.is_output(x) && std::ranges::all_of(uses_.readers(x), is_arithmetic);
           });
  }

  void emit(const Values& members, const Rewriter& into) {
    Graph& graph = into.graph();
    const bool has_biases = std::ranges::all_of(members, [&](Value x) { return bool{biased(x)}; });
    Values weights, biases, results;
    for (const Value member : members) {
      into.absorb(member.node());
      weights.push_back(member.input(1));
      results.push_back(has_biases ? biased(member) : member);
      if (has_biases) biases.push_back(results.back().input(1));
    }
    const bool alternate = are_gates(results);
    const Values operands = {into[members[0].input(0)], joined(weights, alternate, graph)};
    const Value merged = graph.add(Op::matmul, operands, members[0].attributes()).result();
    const Value bias = has_biases ? joined(biases, alternate, graph) : Value();
    const Value sum =
        bias ? graph.add(Op::add, {merged, bias}, results[0].attributes()).result() : merged;
    Dim start = 0;
    for (size_t i = 0; i < members.size(); ++i) {
      const Dim& width = members[i].dim(-1);
      slices_[members[i].id()] = slice_axis(merged, -1, start, width, alternate ? 2 : 1);
      if (bias) slices_[results[i].id()] = slice_axis(sum, -1, start, width, alternate ? 2 : 1);
      start = start + (alternate ? 1 : width);
    }
  }

  Uses uses_;
  std::map<int, Value> slices_;
};

}  // namespace

std::shared_ptr<Graph> merge_quantized(const Graph& graph) {
  Merger merger(graph);
  return rewrite_if_needed(
      graph, [&](const Node& old, Rewriter& into) { return merger.merge(old, into); });
}

}  // namespace tk::cuda
