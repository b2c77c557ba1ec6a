#include "network/onnx/attention.h"

#include <cmath>

#include "ir/attention_mask.h"
#include "ir/index_check.h"
#include "network/onnx/matrices.h"
#include "network/operators.h"

namespace tk {

Value split_heads(Value x, const Dim& heads) {
  return transpose(split_axis(x, 2, {heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

Value merge_heads(Value x) { return merge_axes(transpose(x, {0, 2, 1, 3}), 2, 4); }

Value rotate(Value x, Value cos, Value sin, bool is_interleaved) {
  const Dim pairs = cos.dim(-1);
  const int64_t step = is_interleaved ? 2 : 1;
  const Value a = slice_axis(x, 3, 0, pairs, step);
  const Value b = slice_axis(x, 3, is_interleaved ? 1 : pairs, pairs, step);
  cos = unsqueeze(cast(with_rank(cos, 3), x.dtype()), 1);
  sin = unsqueeze(cast(with_rank(sin, 3), x.dtype()), 1);
  Values parts = {a * cos - b * sin, a * sin + b * cos};
  if (is_interleaved) parts = {merge_axes(stack(parts, 4), 3, 5)};
  if (x.dim(3) != 2 * pairs) parts.push_back(slice_axis(x, 3, 2 * pairs, x.dim(3) - 2 * pairs));
  return concat(parts, 3);
}

Value write_cache(Value cache, Value values, Value starts, int64_t axis, bool is_circular) {
  if (!is_circular && axis > 0 && can_update(cache.dtype()))
    return update(cache, values, starts, axis);
  Value offsets = positions(cache, axis) - placed(starts, 0, cache.rank());
  if (is_circular) offsets = modulo(offsets, scalar_like(offsets, cache.dim(axis)));
  const Value written = gather_elements(values, expand(offsets, cache.shape()), axis);
  return select(is_inside(offsets, values.dim(axis)), written, cache);
}

void ScoreBias::add(Value bias) { value = value ? value + cast(bias, dtype) : cast(bias, dtype); }

void ScoreBias::hide_all_but(Value is_visible, double penalty) {
  add(select(is_visible, scalar(is_visible.graph(), dtype, 0), penalty));
}

double attention_scale(const Call& c, Value& q) {
  if (const double scale = c.real("scale", 0); scale != 0) return scale;
  if (q.dim(-1).is_constant()) return 1 / std::sqrt(static_cast<double>(q.dim(-1).value()));
  q = q / unary(Op::sqrt, scalar_like(q, q.dim(-1)));
  return 1;
}

AttentionSteps spell_attention(Value q, Value k, Value v, const ScoreOptions& options) {
  const auto for_each_head = [&](Value x) {
    return repeat_each(widened(x), 1, q.dim(1) / x.dim(1));
  };
  ScoreBias bias{q.dtype(), options.bias};
  if (options.lengths) {
    bias.hide_all_but(arange(q.graph(), k.dim(2), 3, 4) < options.lengths);
    v = used_part(v, options.lengths);
  }
  AttentionSteps steps;
  steps.product = matmul(widened(q), transposed(for_each_head(k))) * options.scale;
  steps.capped = options.softcap > 0
                     ? unary(Op::tanh, steps.product / options.softcap) * options.softcap
                     : steps.product;
  steps.biased = steps.capped;
  if (bias.value)
    steps.biased = masked_scores(steps.capped, cast(bias.value, steps.capped.dtype()));
  Value scores = steps.biased;
  if (options.sink) {
    const Value sink = cast(options.sink, scores.dtype());
    scores = concat({scores, expand(sink, with_size(scores.shape(), 3, 1))}, 3);
  }
  const Value sees_nothing = equals(reduce(Reduction::max, scores, {3}), -INFINITY);
  steps.weights = slice_axis(select(~sees_nothing, softmax(scores), 0), 3, 0, k.dim(2));
  steps.y = cast(matmul(steps.weights, for_each_head(v)), q.dtype());
  return steps;
}

namespace {

/// The mask input may be shorter than the keys, and then hides the rest.
void add_mask(ScoreBias& bias, Value mask, const Dim& keys) {
  const bool is_bool = mask.dtype() == DType::boolean;
  mask = with_rank(mask, 4);
  if (mask.dim(3) != 1) mask = pad_axis(mask, 3, 0, keys - mask.dim(3), is_bool ? 0 : -INFINITY);
  if (is_bool) {
    bias.hide_all_but(mask);
  } else {
    bias.add(mask);
  }
}

/// Everything but a causal mask that the primitive applies itself.
ScoreOptions visibility(const Call& c, Value q, Value k, bool is_causal) {
  ScoreBias bias{q.dtype()};
  Value lengths;
  if (c.has(3)) add_mask(bias, c[3], k.dim(2));
  const Value key = arange(c.graph(), k.dim(2), 3, 4);
  Value query = positions(q, 2) + (c.has(4) ? c[4].dim(2) : 0);
  if (c.has(6)) {
    lengths =
        placed(check_index(c.of_rank(6, 1), k.dim(2) + 1, Negative::refused, "a length"), 0, 4);
    if (!c.has(4)) query = query + (lengths - q.dim(2));
  }
  const int64_t left = c.integer("left_window_size", -1);
  const int64_t right = is_causal ? 0 : c.integer("right_window_size", -1);
  if (left >= 0) bias.hide_all_but(query - Dim(left) <= key);
  if (right == 0 && lengths) {
    lengths = minimum(lengths, query + 1);
  } else if (right >= 0) {
    bias.hide_all_but(key - Dim(right) <= query);
  }
  return {.bias = bias.value, .lengths = lengths};
}

Values lower_attention(const Call& c) {
  const bool is_packed = c[0].rank() == 3;
  const auto heads_of = [&](size_t input, const char* count) {
    return is_packed ? split_heads(c.of_rank(input, 3), c.count(count)) : c.of_rank(input, 4);
  };
  Value q = heads_of(0, "q_num_heads");
  Value k = heads_of(1, "kv_num_heads");
  Value v = heads_of(2, "kv_num_heads");
  const bool ends_align = k.dim(2) == q.dim(2) && !c.has(6);
  if (c.has(4) || c.has(5)) {
    k = concat({c[4], k}, 2);
    v = concat({c[5], v}, 2);
  }
  const double scale = attention_scale(c, q);
  const double softcap = c.real("softcap", 0);
  const bool is_causal = c.flag("is_causal");
  const auto packed = [&](Value y) { return is_packed ? merge_heads(y) : y; };
  const Value values = cast(v, q.dtype());
  if (softcap <= 0 && !c.wants(3)) {
    const ScoreOptions seen = visibility(c, q, k, is_causal && !ends_align);
    const AttentionOptions options = {seen.bias, scale, is_causal && ends_align,
                                      seen.bias || seen.lengths, seen.lengths};
    return {packed(attention(q, k, values, options)), k, v};
  }
  ScoreOptions options = visibility(c, q, k, is_causal);
  options.scale = scale;
  options.softcap = softcap;
  // The product with the unused keys is hidden, unless it is asked for.
  const Value keys = options.lengths && !c.wants(3) ? used_part(k, options.lengths) : k;
  const AttentionSteps steps = spell_attention(q, keys, values, options);
  const Values shown = {steps.product, steps.capped, steps.biased, steps.weights};
  const int64_t mode = c.integer("qk_matmul_output_mode", 0);
  expect(mode >= 0 && mode < std::ssize(shown), "there is no qk_matmul_output_mode {}", mode);
  return {packed(steps.y), k, v, cast(shown[mode], q.dtype())};
}

Value lower_rotary_embedding(const Call& c) {
  const bool is_packed = c[0].rank() == 3;
  const Value x = is_packed ? split_heads(c[0], c.count("num_heads")) : c.of_rank(0, 4);
  const int64_t features = c.integer("rotary_embedding_dim", 0);
  const auto angles = [&](size_t input) {
    Value rows = c[input];
    if (c.has(3))
      rows = gather(rows, check_index(c[3], rows.dim(0), Negative::refused, "a position"), 0);
    return slice_axis(rows, -1, 0, (features == 0 ? x.dim(3) : features) / 2);
  };
  const Value cos = angles(1);
  const Value y = rotate(x, cos, angles(2), c.flag("interleaved"));
  return is_packed ? merge_heads(y) : y;
}

Value lower_tensor_scatter(const Call& c) {
  const Value cache = c.of_rank_from(0, 2);
  const int64_t axis = c.axis(cache.rank(), -2);
  const Value values = c.of_rank(1, cache.rank());
  const bool is_circular = c.choice("mode", {"linear", "circular"}) == "circular";
  Value starts = c.has(2) ? c.of_rank(2, 1) : dims_tensor(c.graph(), {0}, {1});
  if (c.has(2) && !is_circular) {
    const Dim room = cache.dim(axis) - values.dim(axis) + 1;
    starts = check_index(starts, room, Negative::refused, "a write index");
  }
  return write_cache(cache, values, starts, axis, is_circular);
}

}  // namespace

OperatorGroup attention_operators() {
  std::vector<Operator> rows = {
      {"Attention", lower_attention,
       "The softmax is computed in float32, or in float64 for float64 inputs."},
      {"RotaryEmbedding", lower_rotary_embedding},
      {"TensorScatter", lower_tensor_scatter},
  };
  return {"Attention", "", std::move(rows)};
}

}  // namespace tk
