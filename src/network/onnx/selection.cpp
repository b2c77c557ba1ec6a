// Operators that choose elements, most of them a number that only the data decides.

#include "network/onnx/numerics.h"
#include "network/operators.h"

namespace tk {
namespace {

/// The positions of the true elements of a vector.
Value true_positions(const Call& c, Value mask) {
  const Value total = reduce(Reduction::sum, cast(mask, DType::i64), {0});
  const std::optional<Dims> known = c.region().arithmetic().find(total);
  const Range range = {0, mask.dim(0).range().high};
  return compact(mask, (known ? *known : read_dims(total, c.node().name, range))[0]);
}

/// The coordinates in `shape` of row-major positions.
Values unravel(Value flat, const Shape& shape) {
  Values coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    coordinates[axis] = axis == 0 ? flat : binary(Op::rem, flat, scalar_like(flat, shape[axis]));
    flat = flat / shape[axis];
  }
  return coordinates;
}

Value ascending_order(Value x) { return sort(x, false, x.dim(-1)); }

Value lower_non_zero(const Call& c) {
  const Value found = true_positions(c, flatten(cast(c[0], DType::boolean)));
  if (c[0].rank() == 0) return full(c.graph(), DType::i64, {0, found.dim(0)}, 0);
  return stack(unravel(found, c[0].shape()), 0);
}

Value lower_compress(const Call& c) {
  const Value x = c.has_attribute("axis") ? c[0] : flatten(c[0]);
  const int64_t axis = c.axis(x.rank(), 0);
  const Value mask = slice_axis(c.of_rank(1, 1), 0, 0, min(c[1].dim(0), x.dim(axis)));
  return gather(x, true_positions(c, mask), axis);
}

Values lower_top_k(const Call& c) {
  const int64_t axis = c.axis(c[0].rank(), -1);
  const Value x = move_axis(c[0], axis, -1);
  const Dim k = c.has(1) ? c.dim(1) : Dim(c.integer("k"));
  c.graph().require(less_equal(k, x.dim(-1)), "the top {} of {} elements do not exist",
                    {k, x.dim(-1)});
  // A count that comes from the data then has a bound, and so does the memory for it.
  const bool is_unbounded = k.range().low < 0 && k.range().high == Range::kUnbounded;
  const Value order = sort(x, c.flag("largest", true), is_unbounded ? min(k, x.dim(-1)) : k);
  const Value indices = move_axis(order, -1, axis);
  return {gather_elements(c[0], indices, axis), indices};
}

/// For counts up to `limit`. The narrower takes half the memory, and half the rounds of a sort.
DType count_type(const Dim& limit) {
  return limit.range().high <= INT32_MAX ? DType::i32 : DType::i64;
}

/// Along the last axis: how many distinct values are less than each element.
Value dense_ranks(Value x) {
  const Value order = ascending_order(x);
  const Value sorted = gather_elements(x, order, -1);
  const Value place = arange(x.graph(), x.dim(-1));
  const Value is_new = (0 < place) & ~equals(sorted, gather(sorted, place - 1, -1));
  const DType dtype = count_type(x.dim(-1) * x.dim(-1));  // It holds a pair of ranks.
  const Value ranks = scan(Reduction::sum, cast(is_new, dtype), -1);
  return gather_elements(ranks, ascending_order(cast(order, dtype)), -1);
}

/// Numbers that order the rows lexicographically. Each step ranks runs of columns by the ranks of
/// their two halves.
Value rank_rows(const Call& c, Value rows) {
  const Value by_column = dense_ranks(transpose(rows, {1, 0}));
  const Values ranks =
      repeat(c.region(), doublings(rows.dim(1)), {by_column}, [](const Trip& trip) {
        const Value front = trip.carried[0];
        const Value later = arange(front.graph(), front.dim(0)) + power_of_two(trip.index);
        return Values{dense_ranks(front * front.dim(1) + gather(front, later, 0))};
      });
  return gather(ranks[0], index_scalar(c.graph(), 0), 0);
}

/// Vectors that order the rows, the most significant first: the columns if they are few.
Values keys_of_rows(const Call& c, Value rows) {
  constexpr int64_t kMostColumns = 4;
  const int64_t columns = known_or(rows.dim(1), 0);
  if (columns < 1 || columns > kMostColumns) return {rank_rows(c, rows)};
  Values keys;
  for (int64_t i = 0; i < columns; ++i) keys.push_back(flatten(slice_axis(rows, 1, i, 1)));
  return keys;
}

Values lower_unique(const Call& c) {
  const Value x = c.has_attribute("axis") ? c[0] : flatten(c[0]);
  const int64_t axis = c.axis(x.rank(), 0);
  const Value numbers = x.dtype() == DType::boolean ? cast(x, DType::u8) : x;
  const Values keys = x.rank() == 1
                          ? Values{numbers}
                          : keys_of_rows(c, merge_axes(move_axis(numbers, axis, 0), 1, x.rank()));

  Value order = ascending_order(keys.back());
  for (size_t i = keys.size() - 1; i-- > 0;)
    order = gather(order, ascending_order(gather(keys[i], order, 0)), 0);
  const Value place = positions(order, 0);
  Value is_first = equals(place, 0);
  for (const Value key : keys) {
    const Value sorted = gather(key, order, 0);
    is_first = is_first | ~equals(sorted, gather(sorted, place - 1, 0));
  }
  const Value groups = scan(Reduction::sum, cast(is_first, DType::i64), 0) - 1;
  const auto filled = [&](Value like, double value) {
    return full(c.graph(), DType::i64, like.shape(), value);
  };
  Value firsts = gather(order, true_positions(c, is_first), 0);
  Value inverse = scatter(Reduction::none, filled(order, 0), order, groups);
  Value counts = scatter(Reduction::sum, filled(firsts, 0), groups, filled(order, 1));
  if (!c.flag("sorted", true)) {
    const Value by_appearance = ascending_order(firsts);
    firsts = gather(firsts, by_appearance, 0);
    counts = gather(counts, by_appearance, 0);
    inverse = gather(ascending_order(by_appearance), inverse, 0);
  }
  return {gather(x, firsts, axis), firsts, inverse, counts};
}

/// As the lower corner and then the upper one. The order of x and y changes no overlap.
Value box_corners(Value boxes, bool is_centered) {
  const Value first = slice_axis(boxes, 2, 0, 2);
  const Value second = slice_axis(boxes, 2, 2, 2);
  const Value a = is_centered ? first - second / 2 : first;
  const Value b = is_centered ? first + second / 2 : second;
  return concat({minimum(a, b), maximum(a, b)}, 2);
}

Value lower_non_max_suppression(const Call& c) {
  Graph& graph = c.graph();
  const Value boxes = box_corners(cast(c.of_rank(0, 3), DType::f32), c.flag("center_point_box"));
  const Value scores = cast(c.of_rank(1, 3), DType::f32);
  graph.require(equal(boxes.dim(1), scores.dim(2)), "there are {} boxes but {} scores",
                {boxes.dim(1), scores.dim(2)});
  Value order = sort(scores, true, scores.dim(2));
  if (c.has(4)) {
    order = select(cast(c.scalar(4), DType::f32) < gather_elements(scores, order, 2), order, -1);
  }
  const Value overlap = c.has(3) ? cast(c.scalar(3), DType::f32) : scalar_like(scores, 0);
  const Value kept = suppress(boxes, order, overlap);
  const Value limit = c.has(2) ? c.scalar(2) : index_scalar(graph, 0);
  const Value is_allowed = scan(Reduction::sum, cast(kept, DType::i64), 2) <= limit;
  const Value chosen = true_positions(c, flatten(kept & is_allowed));
  Values columns = unravel(chosen, order.shape());
  columns.back() = gather(flatten(order), chosen, 0);
  return stack(columns, 1);
}

}  // namespace

OperatorGroup selection_operators() {
  std::vector<Operator> rows = {
      {"Compress", lower_compress}, {"NonMaxSuppression", lower_non_max_suppression},
      {"NonZero", lower_non_zero},  {"TopK", lower_top_k},
      {"Unique", lower_unique},
  };
  return {"Selection", "", std::move(rows)};
}

}  // namespace tk
