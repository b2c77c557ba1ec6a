// Attention over caches of a fixed size.

#include "ir/index_check.h"
#include "network/onnx/attention.h"
#include "network/onnx/fields.h"
#include "network/operators.h"

namespace tk {
namespace {

Values thirds(Value x) {
  const Dim width = x.dim(-1) / 3;
  return {slice_axis(x, -1, 0, width), slice_axis(x, -1, width, width),
          slice_axis(x, -1, 2 * width, width)};
}

/// One token of a decoder. Without a cache, it attends to the keys that it is given.
struct DecoderStep {
  Values qkv;  ///< [B, heads, 1 or T, D]
  Values cache;
  Value past;   ///< Rank 0: the slots of the cache that are filled.
  Value mask;   ///< [B, keys]
  Value bias;   ///< [B or 1, heads or 1, 1, keys]
  Value beams;  ///< [batch, beams, slots]: which beam wrote each slot.
};

/// The result, the two caches and the scores.
Values attend_one_token(const Call& c, DecoderStep step) {
  Value q = step.qkv[0];
  const bool is_cached = bool{step.cache[0]};
  const Dim keys = (is_cached ? step.cache[0] : step.qkv[1]).dim(2);
  const Value slot = arange(c.graph(), keys, 2, 4);
  if (is_cached) step.past = check_index(step.past, keys, Negative::refused, "the past's length");
  const auto fitted = [&](Value x) {
    return slice_axis(pad_axis(x, -1, 0, max(keys - x.dim(-1), 0)), -1, 0, keys);
  };
  ScoreBias bias{q.dtype()};
  if (step.bias) bias.add(fitted(step.bias));
  if (step.mask) {
    bias.hide_all_but(split_axis(0 < fitted(step.mask), 1, {1, 1, keys}),
                      c.real("mask_filter_value", -10000));
  }
  for (size_t i = 0; i < 2 && is_cached; ++i) {
    Value earlier = step.cache[i];
    if (step.beams) {
      const Value first = positions(step.beams, 0) * step.beams.dim(1);
      const Value is_filled = arange(c.graph(), keys, 2, 3) < step.past;
      const Value beams = check_index(select(is_filled, cast(fitted(step.beams), DType::i64), 0),
                                      step.beams.dim(1), Negative::refused, "a beam");
      const Value rows = merge_axes(first + beams, 0, 2);
      earlier =
          gather_elements(earlier, expand(split_axis(rows, 1, {1, keys, 1}), earlier.shape()), 0);
    }
    const Value is_new = equals(slot, step.past);
    step.cache[i] = select(is_new, step.qkv[i + 1], step.cache[i]);
    step.qkv[i + 1] = select(is_new, step.qkv[i + 1], select(slot < step.past, earlier, 0));
  }
  if (is_cached) bias.hide_all_but(arange(c.graph(), keys, 3, 4) <= step.past);
  const double scale = attention_scale(c, q);
  if (!c.wants(3)) {
    const Value y = attention(q, step.qkv[1], step.qkv[2], {bias.value, scale});
    return {merge_heads(y), step.cache[0], step.cache[1]};
  }
  if (is_cached) fail(Fault::unsupported, "the output 'qk' is supported only for cross attention");
  const AttentionSteps steps = spell_attention(q, step.qkv[1], step.qkv[2], {scale, 0, bias.value});
  return {merge_heads(steps.y), Value(), Value(), cast(steps.biased, q.dtype())};
}

Value past_length(const Call& c, size_t input) {
  if (!c.flag("past_present_share_buffer")) {
    fail(Fault::unsupported, "a cache needs 'past_present_share_buffer'");
  }
  return cast(c.scalar(input), DType::i64);
}

Values lower_masked_multi_head_attention(const Call& c) {
  Values qkv = c.has(1) ? Values{c.of_rank(0, 3), c[1], c[2]} : thirds(c.of_rank(0, 3));
  for (size_t i = 0; i < 3; ++i) {
    if (qkv[i].rank() == 4) continue;
    if (c.has(10)) qkv[i] = qkv[i] + thirds(c[10])[i];
    qkv[i] = split_heads(qkv[i], c.count("num_heads"));
  }
  const Values cache = c.has(5) ? Values{c.of_rank(5, 4), c.of_rank(6, 4)} : Values(2);
  return attend_one_token(c, {qkv, cache, c.has(5) ? past_length(c, 7) : Value(), c.optional(3),
                              c.optional(4), c.has(9) ? c.of_rank(9, 3) : Value()});
}

Values lower_masked_self_attention(const Call& c) {
  refuse_attributes(c, {"do_rotary"});
  Values qkv = thirds(matmul(c.of_rank(0, 3), c[1]) + c[2]);
  for (Value& part : qkv) part = split_heads(part, c.count("num_heads"));
  const Values cache = {pick(c.of_rank(4, 5), 0, 0), pick(c[4], 0, 1)};
  const Values results = attend_one_token(c, {qkv, cache, past_length(c, 6), c.optional(3),
                                              c.optional(5), c.has(8) ? c.of_rank(8, 3) : Value()});
  return {results[0], stack({results[1], results[2]}, 0)};
}

/// [layouts, blocks, blocks] from compressed rows: where each starts, and the columns.
Value block_layouts(Value starts, Value columns) {
  Graph& graph = starts.graph();
  const Dim blocks = starts.dim(1) - 1;
  const Value ends = unsqueeze(slice_axis(cast(starts, DType::i64), 1, 1, blocks), 1);
  const Value is_past = cast(ends <= arange(graph, columns.dim(1), 1, 3), DType::i64);
  const Value rows = squeeze(reduce(Reduction::sum, is_past, {2}), 2);
  const Shape shape = {starts.dim(0), blocks, blocks};
  const Value places =
      flatten(flat_index({positions(rows, 0), rows, cast(columns, DType::i64)}, shape));
  const Value none = full(graph, DType::u8, {product(shape)}, 0);
  const Value ones = full(graph, DType::u8, places.shape(), 1);
  return cast(reshape(scatter(Reduction::none, none, places, ones), shape), DType::boolean);
}

Values lower_sparse_attention(const Call& c) {
  const Value layouts = block_layouts(c.of_rank(5, 2), c.of_rank(6, 2));
  const Dim block = c.count("sparse_block_size");
  const Dim tokens = c.of_rank(0, 3).dim(1);
  const Value lengths = placed(cast(c.of_rank(8, 1), DType::i64), 0, 4);
  const Value query =
      maximum(lengths - tokens, scalar_like(lengths, 0)) + arange(c.graph(), tokens, 2, 4);
  const Value head = arange(c.graph(), c.count("num_heads"), 1, 4);
  const Values at = {binary(Op::rem, head, scalar_like(head, layouts.dim(0))), query / block,
                     arange(c.graph(), c.of_rank(3, 4).dim(2), 3, 4) / block};
  ScoreBias bias{c[0].dtype()};
  bias.hide_all_but(gather(flatten(layouts), flat_index(at, layouts.shape()), 0));
  const Values inputs = {c[0], c.optional(1), c.optional(2),  c[3],    c[4],      c[8] - 1,
                         c[7], c.optional(9), c.optional(10), Value(), bias.value};
  return lower_as(c, "GroupQueryAttention", inputs, c.attributes(), kMicrosoftDomain);
}

/// The queries, the keys and the values of a packed batch, each as [1, heads, tokens, D].
Values paged_projections(const Call& c, Value position) {
  const int64_t heads = c.count("num_heads");
  const int64_t groups = c.count("kv_num_heads");
  const Value all = c.has(1) ? concat({c[0], c[1], c[2]}, 1) : c.of_rank(0, 2);
  const Value split = split_heads(unsqueeze(all, 0), heads + 2 * groups);
  Values qkv = {slice_axis(split, 1, 0, heads), slice_axis(split, 1, heads, groups),
                slice_axis(split, 1, heads + groups, groups)};
  for (size_t i = 0; i < 2; ++i) {
    if (c.has(12)) qkv[i] = normalize(qkv[i], c.real("qk_norm_epsilon", 1e-6), false) * c[12 + i];
    if (!c.flag("do_rotary")) continue;
    qkv[i] = lower_as(c, "RotaryEmbedding", {qkv[i], c[8], c[9], unsqueeze(position, 0)},
                      {{"interleaved", c.integer("rotary_interleaved", 0)},
                       {"rotary_embedding_dim", 2 * c[8].dim(-1).value()}})[0];
  }
  return qkv;
}

Values lower_paged_attention(const Call& c) {
  refuse_attributes(c, {"rotary_offset", "v_head_size"});
  if (c.text("kv_cache_layout", "SEPARATE") != "SEPARATE" || c[3].dtype() != c[0].dtype()) {
    fail(Fault::unsupported, "a latent or quantized cache is not supported");
  }
  Graph& graph = c.graph();
  const Value table = cast(c.of_rank(7, 2), DType::i64);
  const Dim page = c.of_rank(3, 4).dim(1);
  const Dim slots = table.dim(1) * page;
  const Value bounds = cast(c.of_rank(5, 1), DType::i64);
  const Value starts = slice_axis(bounds, 0, 0, table.dim(0));
  const Value ends = slice_axis(bounds, 0, 1, table.dim(0));
  const Value past = cast(c.of_rank(6, 1), DType::i64);

  // For each token its sequence, its number among that one's new tokens, and its position.
  const Value token = arange(graph, c[0].dim(0));
  const Value sequence =
      flatten(reduce(Reduction::sum, cast(ends <= unsqueeze(token, 1), DType::i64), {1}));
  const Value number = token - gather(starts, sequence, 0);
  const Value position =
      check_index(number + gather(past, sequence, 0), slots, Negative::refused, "a position");
  const Values qkv = paged_projections(c, position);

  // For each position of each sequence, its row in the cache. A page that is not mapped has none.
  const Value lengths = unsqueeze(past + ends - starts, 1);
  const Value is_mapped = (0 <= table) & (positions(table, 1) * page < lengths);
  const Value pages =
      check_index(select(is_mapped, table, 0), c[3].dim(0), Negative::refused, "a block");
  const Value rows =
      merge_axes(unsqueeze(select(is_mapped, pages, -1), 2) * page + arange(graph, page), 1, 3);
  Value written =
      c.has(10) ? cast(c[10], DType::i64) : gather(flatten(rows), sequence * slots + position, 0);
  const Dim capacity = c[3].dim(0) * page;
  const Value is_kept = 0 <= written;
  written = check_index(select(is_kept, written, 0), capacity, Negative::refused, "a slot");
  written = select(is_kept, written, scalar_like(written, capacity));
  const Value is_filled = (0 <= rows) & (positions(rows, 1) < lengths);
  Values caches;
  Values seen;
  for (const size_t i : {0, 1}) {
    const Value update = transpose(squeeze(qkv[1 + i], 0), {1, 0, 2});
    const Value cache =
        scatter(Reduction::none, merge_axes(c.of_rank(3 + i, 4), 0, 2), written, update);
    caches.push_back(reshape(cache, c[3 + i].shape()));
    seen.push_back(
        transpose(select(placed(is_filled, 0, 4), gather(cache, rows, 0), 0), {0, 2, 1, 3}));
  }

  const Dim longest = max(c.read(reduce(Reduction::max, ends - starts, {0}))[0], 1);
  const Value padded = unsqueeze(starts, 1) + arange(graph, longest);
  Value q = transpose(gather(squeeze(qkv[0], 0), padded, 1), {1, 0, 2, 3});
  const Value query = placed(past, 0, 4) + arange(graph, longest, 2, 4);
  const Value key = arange(graph, slots, 3, 4);
  Value is_visible = split_axis(is_filled, 1, {1, 1, slots});
  if (c.flag("is_causal", true)) is_visible = is_visible & (key <= query);
  if (const int64_t window = c.integer("local_window_size", -1); window >= 0) {
    is_visible = is_visible & (query - Dim(window) < key);
  }
  ScoreBias bias{q.dtype()};
  bias.hide_all_but(is_visible);
  const ScoreOptions options = {attention_scale(c, q), c.real("softcap", 0), bias.value,
                                c.has(11) ? placed(c.of_rank(11, 1), 1, 4) : Value()};
  const Value y = options.sink || options.softcap > 0
                      ? spell_attention(q, seen[0], seen[1], options).y
                      : attention(q, seen[0], seen[1], {bias.value, options.scale, false, true});
  return {gather(merge_axes(merge_heads(y), 0, 2), sequence * longest + number, 0), caches[0],
          caches[1]};
}

}  // namespace

OperatorGroup microsoft_cache_operators() {
  constexpr std::string_view kPlainKeys =
      "Cached keys are in plain order, as for ONNX Runtime's CPU kernel.";
  std::vector<Operator> rows = {
      {"DecoderMaskedMultiHeadAttention", lower_masked_multi_head_attention, kPlainKeys},
      {"DecoderMaskedSelfAttention", lower_masked_self_attention, kPlainKeys},
      {"PagedAttention", lower_paged_attention,
       "The caches are copied, so take the new ones from the outputs. A latent or quantized cache "
       "is refused."},
      {"SparseAttention", lower_sparse_attention, "Hidden blocks are masked, not skipped."},
  };
  return {"Attention over fixed caches", kMicrosoftDomain, std::move(rows)};
}

}  // namespace tk
