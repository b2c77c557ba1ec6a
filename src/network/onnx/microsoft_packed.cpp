// A packed batch has the tokens of all its sequences in one row, without padding. Its offsets
// [batch, length] list the places of those tokens in the padded batch, and then the other places.

#include "ir/index_check.h"
#include "network/onnx/fields.h"
#include "network/operators.h"

namespace tk {
namespace {

Value places_of(Value offsets, const Dim& tokens) {
  const Value all = flatten(cast(offsets, DType::i64));
  return check_index(slice_axis(all, 0, 0, tokens), all.dim(0), Negative::refused, "an offset");
}

Value unpacked(Value tokens, Value offsets) {
  const Shape shape = with_size(tokens.shape(), 0, product(offsets.shape()));
  const Value zeros = full(tokens.graph(), tokens.dtype(), shape, 0);
  const Value rows = scatter(Reduction::none, zeros, places_of(offsets, tokens.dim(0)), tokens);
  return split_axis(rows, 0, offsets.shape());
}

Value packed(Value padded, Value offsets, const Dim& tokens) {
  return gather(merge_axes(padded, 0, 2), places_of(offsets, tokens), 0);
}

Value lengths_between(Value bounds) {
  const Dim count = bounds.dim(0) - 1;
  return slice_axis(bounds, 0, 1, count) - slice_axis(bounds, 0, 0, count);
}

Values lower_remove_padding(const Call& c) {
  const Value x = c.of_rank(0, 3);
  const Value lengths =
      check_index(cast(c.of_rank(1, 1), DType::i64), x.dim(1) + 1, Negative::refused, "a length");
  const Value is_token = flatten(arange(c.graph(), x.dim(1), 1, 2) < unsqueeze(lengths, 1));
  const Value total = reduce(Reduction::sum, cast(is_token, DType::i64), {0});
  const Dim places = is_token.dim(0);
  const Value place = arange(c.graph(), places);
  const Value order = select(place < total, compact(is_token, places),
                             gather(compact(~is_token, places), place - total, 0));
  const Value offsets = reshape(cast(order, DType::i32), sizes_between(x, 0, 2));
  const Dim tokens = read_dims(total, c.node().name, {0, places.range().high})[0];
  return {packed(x, offsets, tokens), offsets,
          cast(pad_axis(scan(Reduction::sum, lengths, 0), 0, 1, 0), DType::i32),
          cast(reduce(Reduction::max, lengths, {0}), DType::i32)};
}

Value lower_packed_attention(const Call& c) {
  const Value offsets = c.of_rank(3, 2);
  const Value x = unpacked(c.of_rank(0, 2), offsets);
  const Values inputs = {x, c[1], c[2], lengths_between(c.of_rank(4, 1)), Value(), c.optional(5)};
  const Value y = lower_as(c, "Attention", inputs, c.attributes(), kMicrosoftDomain)[0];
  return packed(y, offsets, c[0].dim(0));
}

Value lower_packed_multi_head_attention(const Call& c) {
  const Value offsets = c.of_rank(4, 2);
  Values inputs = leading_inputs(c, 4);
  for (size_t i = 0; i < 3; ++i) {
    if (c.has(i)) inputs[i] = unpacked(c.of_rank_from(i, 2), offsets);
  }
  inputs = joined(inputs, {lengths_between(c.of_rank(5, 1)), c.optional(6)});
  const Value y = lower_as(c, "MultiHeadAttention", inputs, c.attributes(), kMicrosoftDomain)[0];
  return packed(y, offsets, c[0].dim(0));
}

}  // namespace

OperatorGroup microsoft_packed_operators() {
  std::vector<Operator> rows = {
      {"PackedAttention", lower_packed_attention},
      {"PackedMultiHeadAttention", lower_packed_multi_head_attention},
      {"RemovePadding", lower_remove_padding},
      {"RestorePadding", [](const Call& c) { return unpacked(c.of_rank(0, 2), c.of_rank(1, 2)); }},
  };
  return {"Packed batches", kMicrosoftDomain, std::move(rows),
          "Attention itself works on the padded batch."};
}

}  // namespace tk
