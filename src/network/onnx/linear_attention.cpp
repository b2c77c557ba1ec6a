// The layers that take the place of attention in models with a state of fixed size.

#include "network/onnx/activations.h"
#include "network/onnx/attention.h"
#include "network/onnx/convolutions.h"
#include "network/onnx/matrices.h"
#include "network/operators.h"

namespace tk {
namespace {

Values lower_linear_attention(const Call& c) {
  const int64_t key_heads = c.count("kv_num_heads");
  const int64_t heads = c.integer("v_num_heads", 0) == 0 ? key_heads : c.count("v_num_heads");
  const int64_t group = c.count("q_num_heads") / key_heads;
  expect(heads % key_heads == 0, "{} value heads cannot share {} key heads", heads, key_heads);
  const std::string rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  // As [T, B, heads, rows, D].
  const auto by_step = [&](size_t input, const Dim& count, int64_t rows) {
    const Value x = widened(c.of_rank(input, 3));
    return move_axis(split_axis(x, 2, {count, rows, x.dim(2) / (count * rows)}), 1, 0);
  };
  Value q = repeat_each(by_step(0, key_heads, group), 2, heads / key_heads);
  const Value k = repeat_each(by_step(1, key_heads, 1), 2, heads / key_heads);
  const Value v = by_step(2, heads, 1);
  const Value decay = rule.starts_with("gated") ? unary(Op::exp, by_step(4, heads, 1)) : Value();
  const Value beta = rule.ends_with("delta") ? by_step(5, c[5].dim(-1), 1) : Value();
  const double scale = attention_scale(c, q);
  const Shape shape = {k.dim(1), heads, k.dim(4), v.dim(4)};
  const Value start = c.has(3) ? reshape(cast(c[3], q.dtype()), shape)  //
                               : full(c.graph(), q.dtype(), shape, 0);

  const Values results = repeat(c.region(), q.dim(0), {start}, [&](const Trip& trip) {
    Value state = trip.carried[0];
    const Value key = trip.row(k);
    Value value = trip.row(v);
    if (decay) state = state * transposed(trip.row(decay));
    if (beta) value = (value - matmul(key, state)) * trip.row(beta);
    state = state + transposed(key) * value;
    Values next = {state, matmul(trip.row(q), state)};
    if (c.wants(2)) next.push_back(state);
    return next;
  });
  const Value y = merge_axes(move_axis(results[1] * scale, 0, 1), 2, 5);
  const DType state_type = c[c.has(3) ? 3 : 0].dtype();
  return {cast(y, c[0].dtype()), cast(results[0], state_type),
          c.wants(2) ? cast(move_axis(results[2], 0, 1), state_type) : Value()};
}

Values lower_causal_conv(const Call& c) {
  const Value x = c.of_rank(0, 3);
  const int64_t dilation = c.count("dilation", 1);
  const Dim history = (c.of_rank(1, 3).dim(2) - 1) * dilation;
  const Value all = c.has(3) ? concat({c[3], x}, 2) : pad_axis(x, 2, history, 0);
  const Value state = slice_axis(all, 2, x.dim(2), history);
  if (x.dim(2) == 0) return {x, state};
  const Window window = {{1}, {dilation}, {0}, {0}};
  const Value y = conv(widened(all), widened(c[1]), window, c[1].dim(0).value());
  const Value biased = add_channel_bias(y, c.has(2) ? widened(c[2]) : Value());
  const bool is_linear = c.choice("activation", {"none", "silu", "swish"}) == "none";
  return {cast(is_linear ? biased : swish(biased), x.dtype()), state};
}

}  // namespace

OperatorGroup linear_attention_operators() {
  std::vector<Operator> rows = {
      {"CausalConvWithState", lower_causal_conv},
      {"LinearAttention", lower_linear_attention, "Runs one token at a time."},
  };
  return {"Linear attention", "", std::move(rows)};
}

}  // namespace tk
