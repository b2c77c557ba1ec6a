#include "network/onnx/experts.h"

#include "network/onnx/matrices.h"
#include "network/operators.h"

namespace tk {

Routing::Routing(Value chosen, const Dim& experts) {
  Graph& graph = chosen.graph();
  const Value flat = flatten(cast(chosen, DType::i64));
  const Dim count = flat.dim(0);
  const Dim height = max(ceil_div(count, experts), 1);
  const Dim tiles = min(count, 2 * experts);

  const Value is_taken = cast(equals(arange(graph, experts, 0, 2), flat), DType::i64);
  const Value own_tiles = (flatten(reduce(Reduction::sum, is_taken, {1})) + (height - 1)) / height;
  const Value ends = scan(Reduction::sum, own_tiles, 0);
  const Value turns = gather_elements(scan(Reduction::sum, is_taken, 1), unsqueeze(flat, 0), 0);
  const Value rows = gather(ends - own_tiles, flat, 0) * height + flatten(turns) - 1;
  rows_ = reshape(rows, chosen.shape());
  const Value unused = full(graph, DType::i64, {tiles * height}, 0);
  choices_ = reshape(scatter(Reduction::none, unused, rows, arange(graph, count)), {tiles, height});
  const Value is_past = cast(ends <= arange(graph, tiles, 0, 2), DType::i64);
  experts_ = clamp_index(flatten(reduce(Reduction::sum, is_past, {1})), experts);
}

Value Routing::dispatch(Value x) const {
  if (x.rank() == 3) return gather(merge_axes(x, 0, 2), choices_, 0);
  return gather(x, choices_ / rows_.dim(1), 0);
}

Value Routing::of_tiles(Value parameter) const {
  return parameter ? gather(parameter, experts_, 0) : Value();
}

Value Routing::project(Value tiles, Value weights, Value bias) const {
  const Value y = matmul(tiles, cast(weights, tiles.dtype()));
  return bias ? y + unsqueeze(cast(of_tiles(bias), y.dtype()), 1) : y;
}

Value Routing::collect(Value tiles) const { return gather(merge_axes(tiles, 0, 2), rows_, 0); }

Value Routing::mix(Value tiles, Value shares) const {
  const Value terms = collect(tiles) * unsqueeze(cast(shares, tiles.dtype()), 2);
  return squeeze(reduce(Reduction::sum, terms, {1}), 1);
}

namespace {

Value lower_grouped_matmul(const Call& c) {
  const Routing routing(c.of_rank(2, 2), c.of_rank(1, 3).dim(0));
  c.graph().require(equal(c.of_rank(0, 2).dim(0), c[2].dim(0)),
                    "there are {} rows, but groups for {}", {c[0].dim(0), c[2].dim(0)});
  const Value weights = routing.of_tiles(c[1]);
  const Value tiles = routing.dispatch(c[0]);
  return routing.collect(
      routing.project(tiles, c.flag("transB") ? transposed(weights) : weights, c.optional(3)));
}

}  // namespace

OperatorGroup expert_operators() {
  return {"Mixtures of experts", "", {{"GroupedMatMul", lower_grouped_matmul}}};
}

}  // namespace tk
