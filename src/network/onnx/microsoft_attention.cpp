#include "ir/attention_mask.h"
#include "ir/index_check.h"
#include "network/onnx/attention.h"
#include "network/onnx/quantization.h"
#include "network/operators.h"

namespace tk {
namespace {

void refuse_inputs(const Call& c, size_t first, size_t end, const char* feature) {
  for (size_t input = first; input < end; ++input) {
    if (c.has(input)) fail(Fault::unsupported, "{} (input {}) is not supported", feature, input);
  }
}

void refuse_flags(const Call& c, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (c.flag(name)) fail(Fault::unsupported, "attribute '{}' is not supported", name);
  }
}

/// From a mask of ones [B, T] or [B, S, T], or from a vector that starts with the lengths. One of
/// [2 * B] goes on with the starts, and one of [3 * B + 2] with offsets that the lengths imply.
Value visible_keys(Value mask, Value k) {
  mask = cast(mask, DType::i64);
  if (mask.rank() == 3) return unsqueeze(0 < mask, 1);
  if (mask.rank() == 2) return split_axis(0 < mask, 1, {1, 1, mask.dim(1)});
  if (mask.rank() != 1) fail(Fault::unsupported, "a mask of rank {} is not supported", mask.rank());
  const Dim& batch = k.dim(0);
  const Dim& length = mask.dim(0);
  const Dim has_starts = equal(length, 2 * batch);
  k.graph().require(max(max(equal(length, batch), has_starts), equal(length, 3 * batch + 2)),
                    "a mask of {} values does not fit a batch of {}", {length, batch});
  const Value key = arange(k.graph(), k.dim(2), 3, 4);
  const Value is_before_end = key < placed(slice_axis(mask, 0, 0, batch), 0, 4);
  if (length == batch) return is_before_end;
  const Value starts = gather(mask, positions(k, 0) + batch, 0) * has_starts;
  return is_before_end & (starts <= key);
}

/// `past` is how many of the keys come before the first query.
Value masked_attention(const Call& c, const Values& qkv, const Dim& past, Value mask,
                       Value extra_bias) {
  Value q = qkv[0];
  ScoreBias bias{q.dtype()};
  if (mask) bias.hide_all_but(visible_keys(mask, qkv[1]), c.real("mask_filter_value", -10000));
  if (extra_bias) bias.add(extra_bias);
  const bool is_causal = c.flag("unidirectional");
  const bool ends_align = q.dim(2) == 1 || past + q.dim(2) == qkv[1].dim(2);
  if (is_causal && !ends_align) {
    // As in ONNX Runtime, the last query sees all keys, however many there are.
    const Value query = positions(q, 2);
    const Value is_last = equals(query, scalar_like(query, q.dim(2) - 1));
    bias.hide_all_but(is_last | (arange(c.graph(), qkv[1].dim(2), 3, 4) <= query + past));
  }
  const double scale = attention_scale(c, q);
  return merge_heads(attention(q, qkv[1], qkv[2], {bias.value, scale, is_causal && ends_align}));
}

/// Attention over the three projections side by side, with keys and values stacked in `past`.
Values projected_attention(const Call& c, Value projected, Value mask, Value past, Value bias) {
  refuse_flags(c, {"do_rotary", "past_present_share_buffer"});
  const Dims widths = c.has_attribute("qkv_hidden_sizes")
                          ? to_shape(c.ints("qkv_hidden_sizes", 3, 0))
                          : Dims(3, projected.dim(2) / 3);
  Values qkv;
  Dim start = 0;
  for (int i = 0; i < 3; ++i) {
    qkv.push_back(split_heads(slice_axis(projected, 2, start, widths[i]), c.count("num_heads")));
    if (past && i > 0) qkv[i] = concat({pick(past, 0, i - 1), qkv[i]}, 2);
    start = start + widths[i];
  }
  const Value y = masked_attention(c, qkv, past ? past.dim(3) : 0, mask, bias);
  return {y, c.wants(1) ? stack({qkv[1], qkv[2]}, 0) : Value()};
}

Values lower_attention(const Call& c) {
  const Value product = matmul(c.of_rank(0, 3), c.of_rank(1, 2));
  return projected_attention(c, c.has(2) ? product + c[2] : product, c.optional(3), c.optional(4),
                             c.optional(5));
}

Values lower_quantized_attention(const Call& c) {
  const Value sums = integer_product(c.of_rank(0, 3), c.optional(6), c[1], c.optional(7));
  const Value product = cast(dequantize(sums, c.scalar(3) * c[4], Value()), c[2].dtype());
  return projected_attention(c, product + c[2], c.optional(5), c.optional(8), Value());
}

Values lower_multi_head_attention(const Call& c) {
  refuse_inputs(c, 8, 10, "a cache that is shared between past and present");
  if (c.wants(3)) fail(Fault::unsupported, "the output 'qk' is not supported");
  // Inputs of rank 5 pack several of the three as [B, S, H, which, D].
  Values qkv;
  for (size_t input = 0; qkv.size() < 3; ++input) {
    if (c[input].rank() != 5) qkv.push_back(c[input]);
    while (c[input].rank() == 5 && qkv.size() < 3) {
      qkv.push_back(merge_axes(pick(c[input], 3, static_cast<int64_t>(qkv.size() - input)), 2, 4));
    }
  }
  const Dim width = qkv[0].dim(2);
  for (int i = 0; i < 3; ++i) {
    if (qkv[i].rank() == 4) continue;  // Cached for cross attention, and ready.
    if (c.has(3)) qkv[i] = qkv[i] + slice_axis(c.of_rank(3, 1), 0, i * width, qkv[i].dim(2));
    qkv[i] = split_heads(qkv[i], c.count("num_heads"));
    if (i > 0 && c.has(5 + i)) qkv[i] = concat({c[5 + i], qkv[i]}, 2);
  }
  const Dim past = c.has(6) ? c[6].dim(2) : 0;
  return {masked_attention(c, qkv, past, c.optional(4), c.optional(5)), qkv[1], qkv[2]};
}

Value rotate_at(Value x, Value places, Value cos, Value sin, bool is_interleaved) {
  places = check_index(places, min(cos.dim(0), sin.dim(0)), Negative::refused, "a position");
  const Value cosines = gather(cos, places, 0);
  return rotate(x, cosines, gather(sin, places, 0), is_interleaved);
}

Values split_query_key_value(const Call& c) {
  const int64_t heads = c.count("num_heads");
  const int64_t groups = c.count("kv_num_heads");
  if (c.has(1)) {
    return {split_heads(c[0], heads), split_heads(c[1], groups), split_heads(c[2], groups)};
  }
  const Value all = split_heads(c[0], heads + 2 * groups);
  return {slice_axis(all, 1, 0, heads), slice_axis(all, 1, heads, groups),
          slice_axis(all, 1, heads + groups, groups)};
}

/// Of a first prompt only the first position counts, and the others follow it.
Value listed_positions(const Call& c, const Dim& tokens) {
  const Value listed = c.of_rank(9, 2);
  const Value is_first_prompt = equals(c.scalar(6), scalar_like(c[6], tokens));
  const Value first = slice(listed, {0, 0}, {1, 1}, {1, 1});
  return select(is_first_prompt, first + arange(c.graph(), tokens, 1, 2), listed);
}

Values lower_group_query_attention(const Call& c) {
  refuse_inputs(c, 12, 14, "a quantized cache");
  refuse_inputs(c, 16, 17, "a packed batch");
  refuse_flags(c, {"sliding_window_cache", "qk_output"});
  Values qkv = split_query_key_value(c);
  for (int i = 0; i < 2 && (c.has(14) || c.has(15)); ++i) {
    const double epsilon =
        c.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", c.real("qk_norm_epsilon", 1e-6));
    qkv[i] = normalize(qkv[i], epsilon, false) * c[14 + i];
  }
  Value q = qkv[0];
  // Each sequence has a length of its own. A first prompt is padded at its end.
  const Dim slots = c.has(3) ? max(c.of_rank(3, 4).dim(2), c.dim(6)) : qkv[1].dim(2);
  const Value last = check_index(c[5], slots, Negative::refused, "an element of seqlens_k");
  const Value lengths = reshape(cast(last, DType::i64), {q.dim(0), 1, 1, 1}) + 1;
  const Value past = maximum(lengths - q.dim(2), scalar_like(lengths, 0));
  const Value query = past + positions(q, 2);
  if (c.flag("do_rotary")) {
    const Value places =
        c.has(9) ? listed_positions(c, q.dim(2)) : reshape(query, {q.dim(0), q.dim(2)});
    q = rotate_at(q, places, c[7], c[8], c.flag("rotary_interleaved"));
    qkv[1] = rotate_at(qkv[1], places, c[7], c[8], c.flag("rotary_interleaved"));
  }
  for (int i = 1; i < 3 && c.has(3); ++i) {
    const Value cached = c.of_rank(2 + i, 4);
    qkv[i] = update(cached, qkv[i], flatten(past), 2, max(cached.dim(2), c.dim(6)));
  }

  const Value key = arange(c.graph(), qkv[1].dim(2), 3, 4);
  ScoreBias bias{q.dtype()};
  if (const int64_t window = c.integer("local_window_size", -1); window >= 0)
    bias.hide_all_but(query - Dim(window) < key);
  if (c.has(10)) bias.add(pad_axis(c[10], -1, 0, key.dim(3) - c[10].dim(-1)));
  ScoreOptions options = {attention_scale(c, q), c.real("softcap", 0), bias.value};
  options.lengths = c.flag("causal", true) ? minimum(lengths, query + 1) : lengths;
  if (c.integer("smooth_softmax", 0) == 1) options.sink = scalar_like(q, 0);
  if (c.has(11)) options.sink = placed(c.of_rank(11, 1), 1, 4);
  const Value y =
      options.sink || options.softcap > 0
          ? spell_attention(q, used_part(qkv[1], options.lengths), qkv[2], options).y
          : attention(q, qkv[1], qkv[2], {bias.value, options.scale, false, true, options.lengths});
  return {merge_heads(y), qkv[1], qkv[2]};
}

Value lower_rotary_embedding(const Call& c) {
  refuse_flags(c, {"is_packed_batching"});
  const bool is_packed = c[0].rank() == 3;
  const int64_t listed = c.integer("num_heads", 0);
  const Dim heads = listed > 0 ? listed : c[0].dim(-1) / (2 * c.of_rank(2, 2).dim(1));
  const Value x = is_packed ? split_heads(c[0], heads) : c.of_rank(0, 4);
  // A single position is that of the first token.
  const Value places = c[1].rank() == 2 ? c[1] : c.scalar(1) + arange(c.graph(), x.dim(2));
  const int64_t features = c.integer("rotary_embedding_dim", 0);
  const auto table = [&](size_t input) {
    return features > 0 ? slice_axis(c[input], 1, 0, features / 2) : c[input];
  };
  const Value cos = table(2);
  const Value y = rotate_at(x, places, cos, table(3), c.flag("interleaved"));
  return is_packed ? merge_heads(y) : y;
}

}  // namespace

OperatorGroup microsoft_attention_operators() {
  constexpr std::string_view kNoRotary = "`do_rotary` and `past_present_share_buffer` are refused.";
  std::vector<Operator> rows = {
      {"Attention", lower_attention, kNoRotary},
      {"GroupQueryAttention", lower_group_query_attention,
       "A quantized or sliding cache, packed batches and `qk_output` are refused."},
      {"MultiHeadAttention", lower_multi_head_attention,
       "A shared cache buffer, beam indirection and the output `qk` are refused."},
      {"QAttention", lower_quantized_attention, kNoRotary},
      {"RotaryEmbedding", lower_rotary_embedding},
  };
  return {"Attention layers", "com.microsoft", std::move(rows)};
}

}  // namespace tk
