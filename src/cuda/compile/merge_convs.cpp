#include "cuda/compile/merge_convs.h"

#include <algorithm>

#include "cuda/compile/folded.h"
#include "ir/rewrite.h"

namespace tk::cuda {
namespace {

constexpr size_t kMostTerms = 16;
/// A deeper product is bound by its arithmetic, and gains more by running beside another.
constexpr int64_t kMostJointDepth = 512;
/// So that each input's producer can write whole vectors into the concatenation.
constexpr int64_t kChannelAlignment = 8;

/// The terms of a sum, in the old graph. Its convolutions can become one.
struct Sum {
  Values convs;
  Values others;
};

int64_t groups_of(Value conv) { return conv.attributes().integer("groups"); }
int64_t taps_of(Value conv) { return product(conv.input(1).shape()).value(); }

/// How far the filters of `inner` lie into those of `outer` along each axis of the weights, if they
/// meet only pixels that those meet too.
std::optional<Dims> offset_within(Value outer, Value inner) {
  const Window wide = Window::of(outer.attributes());
  const Window narrow = Window::of(inner.attributes());
  if (outer.input(0) != inner.input(0) || groups_of(outer) != groups_of(inner) ||
      wide.strides != narrow.strides) {
    return std::nullopt;
  }
  Dims offset = {0, 0};
  for (int i = 0; i < std::ssize(wide.strides); ++i) {
    const Dim pixels = wide.before[i] - narrow.before[i];
    const int64_t taps = inner.input(1).dim(i + 2).value();
    if (!pixels.is_constant() || pixels.value() < 0 || pixels % wide.dilations[i] != 0 ||
        (taps > 1 && wide.dilations[i] != narrow.dilations[i]) ||
        pixels.value() / wide.dilations[i] + taps > outer.input(1).dim(i + 2).value()) {
      return std::nullopt;
    }
    offset.push_back(pixels / wide.dilations[i]);
  }
  return offset;
}

Value widest(const Values& convs) { return std::ranges::max(convs, {}, taps_of); }

bool can_add_filters(const Values& convs) {
  const Value outer = widest(convs);
  return std::ranges::all_of(convs, [&](Value x) { return offset_within(outer, x).has_value(); });
}

Value add_filters(const Values& convs, const Rewriter& into) {
  const Value outer = widest(convs);
  Value total = into[outer.input(1)];
  for (const Value inner : convs) {
    if (inner == outer) continue;
    const Value weights = into[inner.input(1)];
    const Dims before = offset_within(outer, inner).value();
    Dims after;
    for (int i = 0; i < total.rank(); ++i)
      after.push_back(total.dim(i) - weights.dim(i) - before[i]);
    total = total + pad(weights, scalar_like(weights, 0), before, after);
  }
  total = folded_sum(total);
  if (!total) return {};
  return conv(into[outer.input(0)], total, Window::of(outer.attributes()), groups_of(outer));
}

/// Only if copying the inputs, which is seldom needed, would cost no more than a term's result
/// does.
bool can_join_inputs(const Values& convs) {
  int64_t depth = 0;
  for (const Value conv : convs) {
    const Window window = Window::of(conv.attributes());
    const Dims none(window.before.size(), 0);
    const int64_t channels = conv.input(1).dim(1).value();
    if (groups_of(conv) != 1 || conv.dim(1) * channels != taps_of(conv) || window.before != none ||
        window.after != none || channels % kChannelAlignment != 0) {
      return false;
    }
    depth += channels;
  }
  return depth <= std::min(kMostJointDepth, convs[0].dim(1).value());
}

Value join_inputs(const Values& convs, const Rewriter& into) {
  const int rank = convs[0].rank();
  Values inputs;
  Values weights;
  for (const Value conv : convs) {
    Ints steps = Window::of(conv.attributes()).strides;
    steps.insert(steps.begin(), {1, 1});
    Shape shape = conv.shape();
    shape[1] = conv.input(0).dim(1);
    inputs.push_back(slice(into[conv.input(0)], Dims(rank, 0), steps, shape));
    weights.push_back(into[conv.input(1)]);
  }
  const Window dense{Ints(rank - 2, 1), Ints(rank - 2, 1), Dims(rank - 2, 0), Dims(rank - 2, 0)};
  return conv(concat(inputs, 1), folded(concat(weights, 1)), dense);
}

class ConvMerger {
 public:
  explicit ConvMerger(const Graph& graph) : uses_(graph), sums_(graph.value_count()) {}

  Value merge(Value x, const Rewriter& into) {
    if (x.is(Op::conv) && x.input(1).is(Op::constant) && uses_.count(x.input(1)) == 1)
      sums_[x.id()].convs = {x};
    if (!x.is(Op::add) || !is_float(x.dtype())) return {};
    Sum sum = terms_of(x.input(0), x);
    const Sum second = terms_of(x.input(1), x);
    const bool meet = !sum.convs.empty() && !second.convs.empty();
    std::ranges::copy(second.convs, std::back_inserter(sum.convs));
    std::ranges::copy(second.others, std::back_inserter(sum.others));
    if (sum.convs.empty() || sum.convs.size() + sum.others.size() > kMostTerms ||
        (meet && !can_add_filters(sum.convs) && !can_join_inputs(sum.convs))) {
      return {};
    }
    sums_[x.id()] = std::move(sum);
    return meet ? emit(x, into) : Value();
  }

 private:
  Sum terms_of(Value x, Value reader) const {
    const bool is_open =
        !sums_[x.id()].convs.empty() && uses_.count(x) == 1 && x.shape() == reader.shape();
    return is_open ? sums_[x.id()] : Sum{.others = {x}};
  }

  Value emit(Value x, const Rewriter& into) const {
    const auto& [convs, others] = sums_[x.id()];
    into.graph().set_origin({});
    for (const Value conv : convs) into.absorb(conv.node());
    into.absorb(x.node());
    Value result = can_add_filters(convs) ? add_filters(convs, into) : join_inputs(convs, into);
    if (!result) return {};
    for (const Value term : others) result = result + into[term];
    return result;
  }

  Uses uses_;
  std::vector<Sum> sums_;
};

}  // namespace

std::shared_ptr<Graph> merge_convs(const Graph& graph) {
  ConvMerger merger(graph);
  return rewrite_if_needed(
      graph, [&](const Node& old, Rewriter& into) { return merger.merge(old.result(), into); });
}

}  // namespace tk::cuda
