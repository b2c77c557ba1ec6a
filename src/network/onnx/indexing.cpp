#include "ir/index_check.h"
#include "network/operators.h"

namespace tk {
namespace {

/// Of each row and its updates. Integers round down.
Value scatter_mean(Value x, Value indices, Value updates) {
  const DType dtype =
      is_float(x.dtype()) || x.dtype() == DType::u64 ? widened(x).dtype() : DType::i64;
  const auto ones = [&](Value like) { return full(x.graph(), dtype, {like.dim(0)}, 1); };
  const Value counts =
      placed(scatter(Reduction::sum, ones(x), indices, ones(updates)), 0, x.rank());
  Value sums = scatter(Reduction::sum, cast(x, dtype), indices, cast(updates, dtype));
  if (!is_float(dtype)) sums = sums - modulo(sums, counts);
  return cast(sums / counts, x.dtype());
}

/// With the node's reduction.
Value scatter_rows(const Call& c, Value x, Value indices, Value updates) {
  const std::string name = c.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (name == "mean") return scatter_mean(x, indices, updates);
  const Reduction kind = name == "add"   ? Reduction::sum
                         : name == "mul" ? Reduction::prod
                         : name == "min" ? Reduction::min
                         : name == "max" ? Reduction::max
                                         : Reduction::none;
  return scatter(kind, x, indices, updates);
}

/// The node's indices into one axis of its data.
Value indices_along(const Call& c, Value indices, int64_t axis) {
  if (indices.dtype() != DType::i32) indices = cast(indices, DType::i64);
  return check_index(indices, c[0].dim(axis), Negative::from_end);
}

Value lower_gather(const Call& c) {
  const int64_t axis = c.axis(c[0].rank(), 0);
  return gather(c[0], check_index(c[1], c[0].dim(axis), Negative::from_end), axis);
}

Value lower_gather_elements(const Call& c) {
  const int64_t axis = c.axis(c[0].rank(), 0);
  const Value x = c[0];
  const Value indices = indices_along(c, c[1], axis);
  if (indices.rank() != x.rank() || with_size(indices.shape(), axis, x.dim(axis)) != x.shape()) {
    return gather_elements(x, indices, axis);
  }
  // No coordinate can be outside in a run that passes the check, so none needs a test of its own.
  const Dim inner = volume_between(x, axis + 1, x.rank());
  const Shape others = with_size(x.shape(), axis, 1);
  const Value starts = arange(c.graph(), volume_between(x, 0, axis), 0, 2) * (x.dim(axis) * inner) +
                       arange(c.graph(), inner, 1, 2);
  const Value along = wrap_index(indices, x.dim(axis));
  return gather(flatten(x), reshape(starts, others) + (inner == 1 ? along : along * inner), 0);
}

/// `x` as rows, and the row that each vector of `indices` names.
struct Rows {
  Value x;
  Value indices;
};

Rows address_rows(Value x, Value indices, int64_t batch_axes, bool is_checked) {
  const int64_t depth = indices.dim(-1).value();
  expect(batch_axes >= 0 && batch_axes < indices.rank() && depth <= x.rank() - batch_axes,
         "indices of {} coordinates after {} batch axes do not fit the data", depth, batch_axes);
  const Shape shape = sizes_between(indices, 0, -1);
  Values coordinates;
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    coordinates.push_back(arange(x.graph(), shape[axis], axis, indices.rank() - 1));
  }
  for (int64_t i = 0; i < depth; ++i) {
    const Dim& size = x.dim(batch_axes + i);
    Value coordinate = cast(pick(indices, -1, i), DType::i64);
    if (is_checked) coordinate = check_index(coordinate, size, Negative::from_end);
    coordinates.push_back(wrap_index(coordinate, size));
  }
  const Value rows = merge_axes(x, 0, batch_axes + depth);
  if (coordinates.empty()) return {rows, full(x.graph(), DType::i64, shape, 0)};
  return {rows, expand(flat_index(coordinates, sizes_between(x, 0, batch_axes + depth)), shape)};
}

Value lower_gather_nd(const Call& c) {
  // TensorRT's gather layer comes here too, and its documentation promises zeros.
  const bool is_layer = c.graph().origin().front()->op_type == "Gather";
  const Rows rows = address_rows(c[0], c.of_rank_from(1, 1), c.integer("batch_dims", 0), !is_layer);
  return gather(rows.x, rows.indices, 0);
}

Value lower_scatter_nd(const Call& c) {
  const Rows rows = address_rows(c[0], c.of_rank_from(1, 1), 0, true);
  const Value indices = flatten(rows.indices);
  const Value updates = reshape(c[2], with_size(rows.x.shape(), 0, indices.dim(0)));
  return reshape(scatter_rows(c, rows.x, indices, updates), c[0].shape());
}

/// The first of the last axes along which the indices only repeat, over the whole of the data.
int64_t first_repeated_axis(Value x, Value indices, int64_t axis) {
  int64_t first = x.rank();
  if (!indices.is(Op::expand) || indices.rank() != x.rank()) return first;
  while (first - 1 > axis && indices.input(0).dim(first - 1) == 1 &&
         indices.dim(first - 1) == x.dim(first - 1) && x.dim(first - 1).range().low > 0) {
    --first;
  }
  return first;
}

/// Indices that repeat address whole rows, of which there are far fewer to put in order.
Value lower_scatter_elements(const Call& c) {
  const int64_t axis = c.axis(c[0].rank(), 0);
  const int64_t row_start = first_repeated_axis(c[0], c[1], axis);
  Value starts = c[0];
  Value indices = c[1];
  for (int64_t i = row_start; i < c[0].rank(); ++i) {
    starts = slice_axis(starts, i, 0, 1);
    indices = slice_axis(indices, i, 0, 1);
  }
  const Value places = flatten(element_positions(starts, indices_along(c, indices, axis), axis));
  const Value rows = merge_axes(c[0], 0, row_start);
  const Value updates = merge_axes(c.of_rank(2, c[1].rank()), 0, row_start);
  return reshape(scatter_rows(c, rows, places, updates), c[0].shape());
}

Value lower_reverse_sequence(const Call& c) {
  const Value x = c.of_rank_from(0, 2);
  const int64_t time_axis = c.integer("time_axis", 0);
  const Value given = check_index(cast(c.of_rank(1, 1), DType::i64), x.dim(time_axis) + 1,
                                  Negative::refused, "a length");
  const Value lengths = placed(given, c.integer("batch_axis", 1), x.rank());
  const Value time = positions(x, time_axis);
  const Value source = select(time < lengths, lengths - 1 - time, time);
  return gather_elements(x, expand(source, x.shape()), time_axis);
}

Value lower_trilu(const Call& c) {
  const Value x = c.of_rank_from(0, 2);
  const Value columns = positions(x, -1);
  // A diagonal outside the matrix is as good as the nearest such, with which no sum overflows.
  const Value k = c.has(1) ? cast(c.scalar(1), DType::i64) : index_scalar(c.graph(), 0);
  const Value near = minimum(maximum(k, scalar_like(k, -x.dim(-2))), scalar_like(k, x.dim(-1)));
  const Value diagonal = positions(x, -2) + near;
  return select(c.flag("upper", true) ? diagonal <= columns : columns <= diagonal, x, 0);
}

/// How often each of `grams` [G, n] occurs in `tokens` [B, T] with `step` between its items.
Value count_grams(Value tokens, Value grams, int64_t step) {
  Graph& graph = tokens.graph();
  const Dim starts = max(tokens.dim(1) - (grams.dim(1) - 1) * step, 0);
  const Value items = arange(graph, grams.dim(1), 2, 3) * Dim(step);
  const Value windows = gather(tokens, arange(graph, starts, 0, 3) + items, 1);
  const Value matches = reduce(Reduction::min, equals(windows, grams), {3});
  return reshape(reduce(Reduction::sum, cast(matches, DType::f32), {1}),
                 {tokens.dim(0), grams.dim(0)});
}

Value lower_tf_idf_vectorizer(const Call& c) {
  constexpr int64_t kMaxSpan = 256;
  Graph& graph = c.graph();
  const auto vector = [&](const Ints& values) {
    return constant(graph, Tensor::of_integers(DType::i64, {std::ssize(values)}, values));
  };
  const Value tokens = with_rank(cast(c[0], DType::i64), 2);
  const Value pool = vector(c.ints("pool_int64s"));
  const Ints slots = c.ints("ngram_indexes");
  const Ints starts = c.ints("ngram_counts");
  const int64_t skips = c.integer("max_skip_count");
  if (skips > kMaxSpan || std::ssize(starts) > kMaxSpan) {
    fail(Fault::unsupported, "n-grams and skips are limited to a length of {}", kMaxSpan);
  }
  Values counts;
  for (int64_t n = 1; n <= std::ssize(starts); ++n) {
    const Dim items = (n < std::ssize(starts) ? Dim(starts[n]) : pool.dim(0)) - starts[n - 1];
    const Value grams = reshape(slice_axis(pool, 0, starts[n - 1], items), {items / n, n});
    counts.push_back(full(graph, DType::f32, {tokens.dim(0), grams.dim(0)}, 0));
    if (n < c.integer("min_gram_length") || n > c.integer("max_gram_length")) continue;
    for (int64_t step = 1; step <= (n == 1 ? 1 : skips + 1); ++step) {
      counts.back() = counts.back() + count_grams(tokens, grams, step);
    }
  }
  Dim width = 0;
  for (const int64_t slot : slots) width = max(width, Dim(slot) + 1);
  const Value zeros = full(graph, DType::f32, {width, tokens.dim(0)}, 0);
  Value y = scatter(Reduction::sum, zeros, vector(slots), transpose(concat(counts, 1), {1, 0}));
  y = transpose(y, {1, 0});
  const std::string mode = c.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = clamp(y, 0, 1);
  if (const std::vector<double> weights = c.reals("weights"); mode != "TF" && !weights.empty()) {
    y = y * constant(graph, Tensor::of_reals(DType::f32, {std::ssize(weights)}, weights));
  }
  return c[0].rank() == 2 ? y : squeeze(y, 0);
}

}  // namespace

OperatorGroup indexing_operators() {
  std::vector<Operator> rows = {
      {"Gather", lower_gather},
      {"GatherElements", lower_gather_elements},
      {"GatherND", lower_gather_nd},
      {"ReverseSequence", lower_reverse_sequence},
      {"Scatter", lower_scatter_elements},
      {"ScatterElements", lower_scatter_elements},
      {"ScatterND", lower_scatter_nd},
      {"TfIdfVectorizer", lower_tf_idf_vectorizer, "Integer tokens only."},
      {"Trilu", lower_trilu},
  };
  return {"Indexing", "", std::move(rows)};
}

}  // namespace tk
