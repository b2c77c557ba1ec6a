#include <algorithm>

#include "eval/eval.h"
#include "ir/index_check.h"
#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk {
namespace {

// In elements. Doubles, so that a hostile shape cannot overflow them.
constexpr double kAlwaysStored = 1 << 16;
constexpr double kAlwaysComputed = 1 << 22;
/// In multiplications. The host's plain kernels take about a second for this many.
constexpr double kMaxWork = 1 << 30;

/// Nothing if it has a symbol.
std::optional<double> element_total(const Shape& shape) {
  double total = 1;
  for (const Dim& dim : shape) {
    if (!dim.is_constant()) return std::nullopt;
    total *= static_cast<double>(dim.value());
  }
  return total;
}

/// A bound on the steps that one element of the result takes.
double work_per_element(const Node& node) {
  switch (node.op) {
    case Op::matmul: return static_cast<double>(node.inputs[0].dim(-1).value());
    case Op::conv:
    case Op::conv_transpose:
    case Op::attention:
    case Op::suppress: return element_total(node.inputs[1].shape()).value_or(0);
    case Op::pool: return element_total(to_shape(node.attributes.ints("kernel"))).value_or(0);
    default: return 0;
  }
}

/// Whether `x` multiplies unquantized data by one matrix that nothing looks rows up in. With few
/// rows that takes as long as reading the matrix does, so it pays to unpack it on the way.
bool can_unpack(Value x, const Uses& uses) {
  if (!x.is(Op::matmul) || as_dequantization(under_views_and_casts(x.input(0)))) return false;
  const Value matrix = x.input(1);
  const auto looks_up = [](const Node* reader) { return reader->op == Op::gather; };
  const auto readers = uses.readers(under_views(matrix));
  return product(matrix.shape()) == matrix.dim(-2) * matrix.dim(-1) &&
         std::none_of(readers.begin(), readers.end(), looks_up);
}

/// The cast that decodes the weights of `x`, if it is a contraction that should read them as codes.
Value kept_decoding(Value x, const Uses& uses, bool keeps_all) {
  if (!x.is(Op::matmul) && !x.is(Op::conv)) return {};
  if (is_quantized_contraction(x)) return x.input(1);
  const Value weights = under_views_and_casts(x.input(1));
  const std::optional<Dequantization> real = as_dequantization(weights);
  const Value decoded = real ? real->decoded : weights;
  if (!decodes_matrix(decoded)) return {};
  return keeps_all || (real && can_unpack(x, uses)) ? decoded : Value();
}

struct Plan {
  bool decodes_weights = false;
  bool computable = false;
  bool stored = false;    ///< Is better kept as a constant than as a node.
  double footprint = 0;   ///< The elements that the engine file holds for it.
  int pending_reads = 0;  ///< By nodes that will be computed.
  bool kept = false;      ///< The folded graph reads it.
  std::optional<Tensor> tensor;
};

class Folder {
 public:
  Folder(const Graph& graph, bool keeps_all_codes) : uses_(graph), plans_(graph.value_count()) {
    for (const Node* node : graph.nodes()) {
      if (is_host_step(node->op)) continue;
      const Value decoded = kept_decoding(node->result(), uses_, keeps_all_codes);
      if (decoded) plans_[decoded.id()].decodes_weights = true;
      if (node->op == Op::matmul) keep_blocks(node->inputs[1]);
    }
    for (const Node* node : graph.nodes()) decide(*node);
    for (const Output& output : graph.outputs()) plans_[output.value.id()].kept = true;
    for (size_t i = graph.nodes().size(); i-- > 0;) demand(*graph.nodes()[i]);
  }

  /// Each intermediate tensor is freed as soon as its last reader has been computed.
  Value fold(const Node& node, const Rewriter& into) {
    Plan& plan = plans_[node.result().id()];
    if (!is_computed(plan)) return {};
    std::vector<Tensor> inputs;
    for (const Value input : node.inputs) {
      Plan& source = plans_[input.id()];
      inputs.push_back(input.constant() != nullptr ? *input.constant() : source.tensor.value());
      if (--source.pending_reads == 0) source.tensor.reset();
    }
    if (node.op == Op::constant) return {};
    const Tensor result = evaluate(node, inputs);
    if (plan.pending_reads > 0) plan.tensor = result;
    return plan.kept && plan.stored ? constant(into.graph(), result) : Value();
  }

 private:
  static bool is_computed(const Plan& plan) {
    return plan.pending_reads > 0 || (plan.kept && plan.stored);
  }

  /// Marks each step that would widen or repeat a part of such weights.
  void keep_blocks(Value weights) {
    const std::optional<Dequantization> real = as_blocks(weights);
    if (!real) return;
    for (Value x : {real->decoded, real->zero_point, real->scale}) {
      if (!x || is_uniform(under_views_and_casts(x.is(Op::cast) ? x.input(0) : x))) continue;
      for (; is_view(x.op()) || x.is(Op::cast); x = x.input(0)) {
        const bool widens = bit_width(x.dtype()) > bit_width(x.input(0).dtype());
        if (widens || x.is(Op::expand)) plans_[x.id()].decodes_weights = true;
      }
    }
  }

  void decide(const Node& node) {
    if (node.op == Op::input || is_host_step(node.op)) return;
    if (plans_[node.result().id()].decodes_weights) return;
    double read = 0;
    double footprint = 0;
    for (const Value input : node.inputs) {
      if (!plans_[input.id()].computable) return;
      const double size = element_total(input.shape()).value_or(0);
      read += size;
      footprint += std::min(size, plans_[input.id()].footprint);
    }
    if (has_symbols(node) || !can_fold(node)) return;
    const double size = element_total(node.types[0].shape).value_or(0);
    if (node.op == Op::constant) footprint = size;
    if (size > std::max(footprint, kAlwaysComputed) || read > footprint + 4 * kAlwaysComputed ||
        size * work_per_element(node) > kMaxWork) {
      return;
    }
    // Devices read through these for nothing, and a copy of a tied weight would double it.
    const bool shared_transpose =
        node.op == Op::transpose && size > kAlwaysStored && is_shared(node.inputs[0]);
    const bool free = node.op == Op::expand || node.op == Op::iota || shared_transpose;
    Plan& plan = plans_[node.result().id()];
    plan.computable = true;
    plan.stored = !free && size <= std::max(footprint, kAlwaysStored);
    plan.footprint = plan.stored ? size : shared_transpose ? 0 : footprint;
  }

  bool is_shared(Value x) const {
    return uses_.count(x) > 1 || (x.is(Op::reshape) && uses_.count(x.input(0)) > 1);
  }

  void demand(const Node& node) {
    const bool step = is_host_step(node.op);
    const Plan* plan = step ? nullptr : &plans_[node.result().id()];
    for (const Value input : node.inputs) {
      if (step || (plan->kept && !plan->stored)) plans_[input.id()].kept = true;
      if (!step && is_computed(*plan)) ++plans_[input.id()].pending_reads;
    }
  }

  Uses uses_;
  std::vector<Plan> plans_;
};

std::shared_ptr<Graph> fold(const Graph& graph, bool keeps_all_codes) {
  Folder folder(graph, keeps_all_codes);
  return rewrite_if_needed(graph,
                           [&](const Node& old, Rewriter& into) { return folder.fold(old, into); });
}

}  // namespace

std::shared_ptr<Graph> fold_constants(const Graph& graph) { return fold(graph, false); }
std::shared_ptr<Graph> fold_constants_but_codes(const Graph& graph) { return fold(graph, true); }

}  // namespace tk
