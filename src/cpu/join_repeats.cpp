#include "cpu/join_repeats.h"

#include "cpu/view.h"
#include "eval/loops.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace tk::cpu {
namespace {

/// `expand(reshape(source, from), to)`, in any shape.
struct Repeats {
  Value source;
  Shape from;
  Shape to;
};

/// Adds an expansion of the same elements, if its axes fall between those that `repeats` has.
bool add_expansion(Repeats& repeats, Value expansion) {
  const Shape& given = expansion.input(0).shape();
  auto& [source, from, to] = repeats;
  size_t place = 0;
  Dim passed = 1;
  Dim wanted = 1;
  for (size_t axis = 0; axis < given.size(); wanted = wanted * given[axis++]) {
    if (given[axis] == expansion.shape()[axis]) continue;
    while (passed != wanted && place < to.size()) passed = passed * to[place++];
    if (given[axis] != 1 || passed != wanted || to.size() == kMaxRank) return false;
    from.insert(from.begin() + place, 1);
    to.insert(to.begin() + place++, expansion.shape()[axis]);
  }
  return true;
}

/// Follows at most `depth` reshaped expansions before this one.
Repeats repeats_of(Value expansion, int depth) {
  const Value x = expansion.input(0);
  Value earlier = x;
  while (earlier.is(Op::reshape)) earlier = earlier.input(0);
  if (depth > 0 && earlier.is(Op::expand)) {
    Repeats repeats = repeats_of(earlier, depth - 1);
    if (add_expansion(repeats, expansion)) return repeats;
  }
  return {x, x.shape(), expansion.shape()};
}

bool needs_copy(Value expansion, const Shape& shape) {
  const View dense = View::dense(0, expansion.input(0).type(), host::all_axes(expansion.rank()));
  return !dense.expanded(expansion.shape()).reshaped(shape);
}

}  // namespace

std::shared_ptr<const Graph> join_repeats(std::shared_ptr<const Graph> graph) {
  const std::shared_ptr<const Graph> joined =
      rewrite_if_needed(*graph, [](const Node& old, Rewriter& into) {
        if (old.op != Op::reshape || !old.inputs[0].is(Op::expand)) return Value();
        const Value expansion = old.inputs[0];
        const Shape& shape = old.types[0].shape;
        const auto [source, from, to] = repeats_of(expansion, kMaxRank);
        if (source == expansion.input(0) || !needs_copy(expansion, shape)) return Value();
        return reshape(expand(reshape(into[source], from), to), shape);
      });
  return joined ? joined : graph;
}

}  // namespace tk::cpu
