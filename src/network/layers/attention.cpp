#include "network/onnx/attention.h"

#include <cmath>

#include "ir/attention_mask.h"
#include "network/layers/lowering.h"
#include "network/onnx/activations.h"
#include "network/onnx/experts.h"
#include "network/onnx/quantization.h"

namespace tk {
namespace {

/// Where the queries or the keys stand, as int64 values that broadcast to the scores.
struct Tokens {
  Value sequence;  ///< None where each sequence has a batch item of its own.
  Value position;
  Value length;  ///< Of the token's sequence.
};

Tokens padded_tokens(Value x, Value lengths, int64_t axis) {
  return {{},
          arange(x.graph(), x.dim(2), axis, 4),
          lengths ? placed(lengths, 0, 4) : index_scalar(x.graph(), x.dim(2))};
}

/// For all sequences in one row, as `in_one_row` lays them out.
Tokens tokens_in_one_row(Value x, Value lengths, int64_t axis) {
  Graph& graph = x.graph();
  if (x.rank() == 4) {
    const Value token = arange(graph, x.dim(0) * x.dim(2), axis, 4);
    const Value sequence = token / x.dim(2);
    return {sequence, token - sequence * x.dim(2),
            lengths ? gather(lengths, sequence, 0) : index_scalar(graph, x.dim(2))};
  }
  expect(bool{lengths}, "the packed form needs lengths");
  const Value ends = slice_axis(lengths, 0, 1, lengths.dim(0) - 1);
  const Value is_past = ends <= arange(graph, x.dim(0), 0, 2);
  const Value sequence =
      placed(flatten(reduce(Reduction::sum, cast(is_past, DType::i64), {1})), axis, 4);
  const Value start = gather(lengths, sequence, 0);
  return {sequence, arange(graph, x.dim(0), axis, 4) - start, gather(ends, sequence, 0) - start};
}

/// [T, H, D] or [B, H, S, D] as [1, H, tokens, D].
Value in_one_row(Value x) {
  if (x.rank() == 3) return unsqueeze(transpose(x, {1, 0, 2}), 0);
  return unsqueeze(merge_axes(transpose(x, {1, 0, 2, 3}), 1, 3), 0);
}

/// The reverse, for a result with the form of `like`.
Value in_form_of(Value y, Value like) {
  if (like.rank() == 3) return transpose(squeeze(y, 0), {1, 0, 2});
  return transpose(split_axis(squeeze(y, 0), 1, {like.dim(0), like.dim(2)}), {1, 0, 2, 3});
}

class AttentionLowering {
 public:
  explicit AttentionLowering(const Call& c)
      : c_(c),
        q_(c.of_rank(0, c.flag("query_form") ? 3 : 4)),
        k_(cast(c.of_rank(1, c.flag("key_form") ? 3 : 4), q_.dtype())),
        v_(cast(c.of_rank(2, k_.rank()), q_.dtype())),
        is_packed_(q_.rank() == 3 || k_.rank() == 3),
        causal_(static_cast<Causal>(option(c, "causal", 3))) {
    expect(!c.has(3) || causal_ == Causal::no, "a causal attention cannot also have a mask");
    if (c.has(3) && is_packed_) fail(Fault::unsupported, "a packed attention cannot have a mask");
    expect(c.has(4) == c.has_attribute("quantized"),
           "to quantize its normalized scores, it needs both a scale and a type");
  }

  Value run() const {
    if (!is_packed_) return attend(q_, k_, v_);
    const Value q = in_one_row(q_);
    const Value k = in_one_row(k_);
    return in_form_of(attend(q, k, in_one_row(v_)), q_);
  }

 private:
  enum class Causal : uint8_t { no, upper_left, lower_right };

  Value lengths(size_t input) const {
    return c_.has(input) ? cast(c_.of_rank(input, 1), DType::i64) : Value();
  }

  /// How many keys each query sees, if they have lengths and each sequence a batch item.
  Value keys_seen() const {
    const Value used = placed(lengths(6), 0, 4);
    const Value count = arange(c_.graph(), q_.dim(2), 2, 4) + 1;
    if (causal_ == Causal::no) return used;
    return minimum(used, causal_ == Causal::upper_left ? count : count + (used - q_.dim(2)));
  }

  /// Where a query sees a key. None if each sees all.
  Value visibility(Causal causal, bool by_lengths) const {
    const auto tokens_of = is_packed_ ? tokens_in_one_row : padded_tokens;
    const Tokens query = tokens_of(q_, q_.rank() == 3 ? lengths(5) : Value(), 2);
    const Tokens key = tokens_of(k_, lengths(6), 3);
    Value visible;
    const auto narrow = [&](Value holds) { visible = visible ? visible & holds : holds; };
    if (c_.has(3) && c_[3].dtype() == DType::boolean) narrow(c_.of_rank(3, 4));
    if (is_packed_) narrow(equals(query.sequence, key.sequence));
    if (by_lengths) narrow(key.position < key.length);
    if (causal == Causal::upper_left) narrow(key.position <= query.position);
    if (causal == Causal::lower_right) {
      narrow(key.position - key.length <= query.position - query.length);
    }
    return visible;
  }

  Value attend(Value q, Value k, Value v) const {
    const bool is_softmax = option(c_, "operation", 2) == 1;
    const bool is_primitive = is_softmax && !c_.has(4);
    const bool is_square = q.dim(2) == k.dim(2);
    const bool has_unused_tail = c_.has(6) && !is_packed_;
    const Value seen = has_unused_tail && is_primitive ? keys_seen() : Value();
    if (has_unused_tail && !seen) {
      for (Value* cache : {&k, &v}) *cache = used_part(*cache, placed(lengths(6), 0, 4));
    }
    const bool has_own_diagonal =
        is_primitive && !is_packed_ && !c_.has(6) &&
        (causal_ == Causal::lower_right || (causal_ != Causal::no && is_square));
    const Value visible =
        visibility(has_own_diagonal || seen ? Causal::no : causal_, c_.has(6) && !seen);
    ScoreBias bias{q.dtype()};
    if (c_.has(3) && c_[3].dtype() != DType::boolean) bias.add(c_.of_rank(3, 4));
    if (visible && is_softmax) bias.hide_all_but(visible);
    if (is_primitive) {
      const bool may_see_nothing = bias.value || seen || (has_own_diagonal && !is_square);
      return attention(q, k, v, {bias.value, 1, has_own_diagonal, may_see_nothing, seen});
    }
    const AttentionSteps steps = spell_attention(q, k, v, {.bias = bias.value});
    Value weights = is_softmax ? steps.weights : steps.biased;
    if (visible && !is_softmax) weights = select(visible, weights, 0);
    if (c_.has(4)) {
      const Value scale = widened(c_.scalar(4));
      weights = dequantize(quantize(weights, scale, {}, type_setting(c_, "quantized")), scale, {});
    }
    return cast(matmul(weights, repeat_each(widened(v), 1, q.dim(1) / v.dim(1))), q.dtype());
  }

  const Call& c_;
  Value q_;
  Value k_;
  Value v_;
  bool is_packed_;
  Causal causal_;
};

Value lower_rotary_embedding(const Call& c) {
  const int cache_rank = c.has(3) ? 2 : 3;
  return onnx(c, "RotaryEmbedding",
              {c.of_rank(0, 4), c.of_rank(1, cache_rank), c.of_rank(2, cache_rank), c.optional(3)},
              {{"interleaved", c.integer("interleaved", 0)},
               {"rotary_embedding_dim", c.integer("features", 0)}});
}

Value lower_cache_update(const Call& c) {
  const Value cache = c.of_rank(0, 4);
  const Value starts = cast(c.of_rank(2, 1), DType::i64);
  expect(c.has(3) == c.flag("form"), "the packed form needs lengths, and no other takes them");
  if (!c.has(3)) {
    const Value values = reshape(c.of_rank(1, 4), with_size(cache.shape(), 2, c[1].dim(2)));
    return reshape(write_cache(cache, values, starts, 2), cache.shape());
  }
  const Value offsets = positions(cache, 2) - placed(starts, 0, 4);
  const Value lengths = cast(reshape(c.of_rank(3, 1), {cache.dim(0) + 1}), DType::i64);
  const auto bound = [&](int first) {
    return placed(slice_axis(lengths, 0, first, cache.dim(0)), 0, 4);
  };
  const Value rows = bound(0) + offsets;
  const Value written = gather(c.of_rank(1, 3), reshape(rows, {cache.dim(0), cache.dim(2)}), 0);
  const Value is_written = (0 <= offsets) & (rows < bound(1));
  return reshape(select(is_written, transpose(written, {0, 2, 1, 3}), cache), cache.shape());
}

/// What the last projection of the experts reads, [B, S, K, I], after its quantization.
Value requantized(const Call& c, Value x) {
  constexpr size_t kScale = 9;
  expect(c.has(kScale), "it has a type to quantize to, but no scale");
  const DType dtype = type_setting(c, "quantized");
  const Value scale = widened(c.scalar(kScale));
  if (!c.flag("is_dynamic")) {
    return cast(dequantize(quantize(widened(x), scale, {}, dtype), scale, {}), x.dtype());
  }
  const DType scale_type = type_setting(c, "scale_type");
  return cast(quantize_blocks(x, c.ints("block"), dtype, scale_type, scale).restored, x.dtype());
}

Value lower_experts(const Call& c) {
  const Value x = c.of_rank(0, 3);
  const Shape choices = c.of_rank(1, 3).shape();
  expect(c.has(3), "it has no weights; call setGatedWeights");
  const Routing routing(merge_axes(c[1], 0, 2), c.of_rank(3, 3).dim(0));
  const auto project = [&](Value tiles, size_t weights, size_t bias) {
    const Value biases = c.has(bias) ? c.of_rank(bias, 2) : Value();
    return routing.project(tiles, routing.of_tiles(c.of_rank(weights, 3)), biases);
  };
  const Value tokens = routing.dispatch(merge_axes(x, 0, 2));
  Value gate = project(tokens, 3, 6);
  Value up = project(tokens, 4, 7);
  if (c.flag("operation")) {
    if (const double limit = c.real("limit"); !std::isinf(limit)) {
      gate = minimum(gate, scalar_like(gate, limit));
      up = clamp(up, -limit, limit);
    }
    gate = swish(gate, c.real("alpha"));
    up = up + c.real("beta", 0);
  }
  Value hidden = gate * up;
  if (c.has_attribute("quantized")) {
    const Value by_token = split_axis(routing.collect(hidden), 0, {choices[0], choices[1]});
    hidden = routing.dispatch(merge_axes(requantized(c, by_token), 0, 2));
  }
  const Value shares = reshape(c[2], {choices[0] * choices[1], choices[2]});
  const Value y = routing.mix(project(hidden, 5, 8), shares);
  return reshape(y, x.shape());
}

}  // namespace

std::vector<Operator> attention_layers() {
  return {
      {"Attention", [](const Call& c) { return AttentionLowering(c).run(); }},
      {"AttentionOutput", [](const Call& c) { return c[0]; }},
      {"KVCacheUpdate", lower_cache_update},
      {"MoE", lower_experts},
      {"RotaryEmbedding", lower_rotary_embedding},
  };
}

}  // namespace tk
