#include "passes/patterns.h"

#include <algorithm>
#include <cmath>

#include "ir/derivation.h"
#include "passes/quantized.h"

namespace tk {
namespace {

constexpr size_t kMaxStackedViews = 8;
constexpr int64_t kSmallConstant = 1024;

/// Outermost first.
Values stacked_views(Value x) {
  Values views;
  for (; is_view(x.op()) && views.size() < kMaxStackedViews; x = x.input(0)) views.push_back(x);
  return views;
}

bool amplifies_error(const Node& node) {
  switch (node.op) {
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::rem:
    case Op::sin:
    case Op::cos:
    case Op::tan:
    case Op::bitcast: return true;
    case Op::cast: return is_integer(node.types[0].dtype) || is_storage_only(node.types[0].dtype);
    default: return false;
  }
}

}  // namespace

bool keeps_precision(const Node& node) {
  return std::any_of(node.origin.begin(), node.origin.end(),
                     [](const auto& source) { return source->keeps_precision; });
}

std::vector<AxisGroup> axis_groups(const Shape& from, const Shape& to) {
  Dims before = {1};
  for (const Dim& dim : from) before.push_back(before.back() * dim);
  std::vector<AxisGroup> groups;
  AxisGroup open;
  Dim total = 1;
  for (size_t axis = 0; axis + 1 < to.size() && before.back() != 0; ++axis) {
    total = total * to[axis];
    const auto match = std::find(before.begin() + open.from_begin, before.end(), total);
    if (match == before.end()) continue;
    open.from_end = match - before.begin();
    open.to_end = static_cast<int64_t>(axis) + 1;
    groups.push_back(open);
    open = {open.from_end, 0, open.to_end, 0};
  }
  groups.push_back({open.from_begin, std::ssize(from), open.to_begin, std::ssize(to)});
  return groups;
}

Value with_inputs(Value like, Values inputs) {
  Graph& graph = inputs.at(0).graph();
  return graph.add(like.op(), std::move(inputs), like.attributes()).result();
}

Value under_views(Value x) { return is_view(x.op()) ? stacked_views(x).back().input(0) : x; }

Value with_views(Value x, Value source) {
  const Values views = stacked_views(x);
  for (size_t i = views.size(); i-- > 0;) source = with_inputs(views[i], {source});
  return source;
}

bool is_uniform(Value x) {
  const Tensor* tensor = under_views(x).constant();
  return tensor != nullptr && tensor->size() == 1;
}

std::optional<double> uniform(Value x) {
  const Tensor* tensor = under_views(x).constant();
  if (!is_uniform(x) || !may_read(*tensor)) return std::nullopt;
  fix(*tensor);
  return tensor->real(0);
}

std::optional<Scaled> as_scaled(Value x) {
  if (!(x.is(Op::mul) || x.is(Op::div)) || !is_float(x.dtype())) return std::nullopt;
  for (const size_t side : {0, 1}) {
    if (side == 1 && x.is(Op::div)) break;
    const std::optional<double> k = uniform(x.input(1 - side));
    if (k && std::isnormal(*k) && x.input(side).shape() == x.shape()) {
      return Scaled{x.input(side), x.is(Op::mul) ? *k : 1 / *k};
    }
  }
  return std::nullopt;
}

bool is_replaceable_constant(Value x, const Uses& uses) {
  const Tensor* tensor = x.constant();
  return tensor != nullptr && (uses.count(x) == 1 || tensor->size() <= kSmallConstant);
}

std::vector<bool> find_error_sensitive(const Graph& graph, bool all_quantized) {
  const Uses uses(graph);
  std::vector<bool> sensitive(graph.value_count());
  std::vector<bool> only_quantized(graph.value_count());
  for (size_t i = graph.nodes().size(); i-- > 0;) {
    const Node& node = *graph.nodes()[i];
    if (!is_elementwise(node.op) && !is_movement(node.op)) continue;
    const Value result = node.result();
    if (!amplifies_error(node) && !sensitive[result.id()]) continue;
    const bool quantizes =
        (!all_quantized && as_quantization(result)) ||
        (only_quantized[result.id()] && (node.op == Op::round || !amplifies_error(node)));
    for (const Value input : node.inputs) {
      const bool is_stored = uses.count(input) > 1 || !is_elementwise(input.op());
      if (!is_float(input.dtype()) || (quantizes && is_stored)) continue;
      sensitive[input.id()] = true;
      only_quantized[input.id()] = quantizes;
    }
  }
  return sensitive;
}

}  // namespace tk
