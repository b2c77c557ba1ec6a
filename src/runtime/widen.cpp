#include "runtime/widen.h"

#include <algorithm>

#include "eval/eval.h"
#include "ir/ops.h"
#include "ir/rewrite.h"
#include "plan/cost.h"
#include "plan/indexing.h"
#include "runtime/fault_sites.h"

namespace tk {
namespace {

bool is_f16(const Node& node) {
  return node.op != Op::input && !is_host_step(node.op) && node.types[0].dtype == DType::f16;
}

/// Whether the build made the node float16, and not the model.
bool is_lowered(const Node& node) { return node.attributes.find("lowered") != nullptr; }

class Widener {
 public:
  Widener(const Graph& graph, std::span<const int> sites)
      : uses_(graph), facts_(graph.value_count()) {
    for (const Node* node : graph.nodes()) {
      if (is_f16(*node)) spread(*node, std::ranges::count(sites, overflow_site(*node)) > 0);
    }
    for (size_t i = graph.nodes().size(); i-- > 0;) {
      if (is_f16(*graph.nodes()[i])) join_operands(*graph.nodes()[i]);
    }
  }

  /// Each widened value also has a float16 form, which stays only if something reads it.
  Value rewrite(const Node& old, const Rewriter& into) {
    if (is_host_step(old.op)) return {};
    const DType dtype = old.types[0].dtype;
    if (old.op == Op::cast && facts(old.inputs[0]).is_large)
      return cast(wide(old.inputs[0], into), dtype, old.attributes.flag("saturate"));
    Facts& own = facts(old.result());
    if (!own.is_widened) return {};
    Values inputs;
    for (const Value input : old.inputs)
      inputs.push_back(input.dtype() == DType::f16 ? wide(input, into) : into[input]);
    own.wide = old.op == Op::cast ? cast(inputs[0], DType::f32)
                                  : into.graph().add(old.op, inputs, old.attributes).result();
    own.wide = reshape(own.wide, old.types[0].shape);
    return cast(own.wide, dtype);
  }

 private:
  struct Facts {
    bool is_large = false;    ///< It may lie past float16's range.
    bool is_widened = false;  ///< It is computed in float32.
    Value wide;               ///< In the new graph.
  };

  Facts& facts(Value value) { return facts_[value.id()]; }

  void spread(const Node& node, bool has_overflowed) {
    const bool reads_large =
        std::ranges::any_of(node.inputs, [&](Value input) { return facts(input).is_large; });
    const bool is_contraction = node.op >= Op::matmul && node.op <= Op::conv_transpose;
    const bool was_rounded = std::ranges::any_of(
        uses_.readers(node.result()), [](const Node* reader) { return reader->op != Op::cast; });
    Facts& own = facts(node.result());
    own.is_large = has_overflowed || (reads_large && !is_bounded(node.op));
    own.is_widened = reads_large || (has_overflowed && !(is_contraction && was_rounded));
  }

  /// What is added to a large value is often as large. A run shows only the first overflow, as the
  /// rest is then NaN, so such a term is never rounded on its way from its contraction.
  void join_operands(const Node& node) {
    if (!facts(node.result()).is_widened) return;
    for (const Value input : node.inputs) {
      if (!is_f16(input.node())) continue;
      const bool is_light =
          is_view(input.op()) || (is_elementwise(input.op()) && is_lowered(input.node()));
      if (is_light && uses_.count(input) == 1) facts(input).is_widened = true;
    }
  }

  Value wide(Value old, const Rewriter& into) {
    Value& known = facts(old).wide;
    if (known) return known;
    known = cast(into[old], DType::f32);
    // As a constant it is a weight, which a device lays out for its fastest kernels.
    if (const Tensor* tensor = old.constant())
      known = constant(into.graph(), evaluate(known.node(), std::span(tensor, 1)));
    return known;
  }

  Uses uses_;
  std::vector<Facts> facts_;
};

struct Work {
  double f16 = 0;
  double all = 0;

  void add(const Graph& graph, const Bindings& bindings) {
    for (const Node* node : graph.nodes()) {
      for (const Attribute& attribute : node->attributes) {
        const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute.data);
        if (inner != nullptr) add(**inner, bindings);
      }
      const double flops = std::abs(count_flops(*node, bindings));
      all += flops;
      if (is_f16(*node)) f16 += flops;
    }
  }
};

}  // namespace

std::shared_ptr<Graph> widen(const Graph& graph, std::span<const int> sites) {
  Widener widener(graph, sites);
  const std::shared_ptr<Graph> outer =
      rewrite(graph, [&](const Node& old, Rewriter& into) { return widener.rewrite(old, into); });
  return map_subgraphs(*outer, [&](const Graph& inner) { return widen(inner, sites); });
}

double f16_share(const Graph& graph, Bindings bindings) {
  for (int symbol = 0; symbol < std::ssize(graph.symbols()); ++symbol) {
    if (!bindings.find(symbol)) bindings.bind(symbol, 1);
  }
  Work work;
  work.add(graph, bindings);
  return work.all > 0 ? work.f16 / work.all : 0;
}

}  // namespace tk
