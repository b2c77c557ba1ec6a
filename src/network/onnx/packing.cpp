// Codes of a few bits in a stream of words.

#include <bit>

#include "network/onnx/gguf.h"
#include "network/operators.h"

namespace tk {
namespace {

/// A group of codes is one number in base `radix`, and takes `width` bits.
struct Grouping {
  int64_t radix;
  Ints powers;  ///< The weight of each code of a group.
  int64_t width;

  int64_t size() const { return std::ssize(powers); }
  Value weights(Graph& graph) const {
    return constant(graph, Tensor::of_integers(DType::i64, {size()}, powers));
  }
};

Grouping grouping_of(const Call& c) {
  const bool has_bits = c.has_attribute("bits");
  expect(!has_bits || !(c.has_attribute("radix") || c.has_attribute("group_size")),
         "'bits' excludes 'radix' and 'group_size'");
  const int64_t radix = has_bits ? 1 << std::min<int64_t>(c.count("bits"), 9) : c.count("radix");
  expect(radix >= 2 && radix <= 256, "a code must have from 2 to 256 values");
  Grouping grouping = {radix};
  int64_t range = 1;
  for (int64_t i = has_bits ? 1 : c.count("group_size"); i > 0; --i, range *= radix) {
    expect(range <= INT64_MAX / radix, "a group of codes does not fit in 63 bits");
    grouping.powers.push_back(range);
  }
  grouping.width = std::bit_width(static_cast<uint64_t>(range - 1));
  return grouping;
}

/// The last axis is a stream of bits in int64 numbers of `from` bits. This gives its first `count`
/// numbers of `to` bits, with zeros past its end.
Value regrouped(Value numbers, int64_t from, int64_t to, const Dim& count) {
  const Value start = arange(numbers.graph(), count) * Dim(to);
  const Value first = start / Dim(from);
  const Value skipped = start - first * Dim(from);
  Value bits = binary(Op::shift_right, gather(numbers, first, -1), skipped);
  for (int64_t next = 1; (next - 1) * from + 1 < to; ++next) {
    const Value shift = scalar_like(skipped, Dim(next * from)) - skipped;
    bits = bits | binary(Op::shift_left, gather(numbers, first + Dim(next), -1), shift);
  }
  return bits & scalar_like(bits, Dim(INT64_MAX >> (63 - to)));
}

Value lower_pack(const Call& c) {
  const Grouping grouping = grouping_of(c);
  const DType dtype = c.dtype("output_type", DType::u8);
  expect(dtype == DType::u8 || dtype == DType::u32, "words cannot be {}", dtype);
  const int64_t axis = c.axis(c.of_rank_from(0, 1).rank(), -1);
  const Value codes = cast(move_axis(c[0], axis, -1), DType::i64);
  const Dim count = ceil_div(codes.dim(-1), grouping.size());
  const Value whole = pad_axis(codes, -1, 0, count * grouping.size() - codes.dim(-1));
  const Value terms = split_axis(whole, -1, {count, grouping.size()}) * grouping.weights(c.graph());
  const Value groups = squeeze(reduce(Reduction::sum, terms, {-1}), -1);
  const int64_t word = bit_width(dtype);
  const Value words =
      regrouped(groups, grouping.width, word, ceil_div(count * grouping.width, word));
  return move_axis(cast(words, dtype), -1, axis);
}

Value lower_unpack(const Call& c) {
  const Grouping grouping = grouping_of(c);
  expect(c[0].dtype() == DType::u8 || c[0].dtype() == DType::u32, "words cannot be {}",
         c[0].dtype());
  const int64_t axis = c.axis(c.of_rank_from(0, 1).rank(), -1);
  const int64_t word = bit_width(c[0].dtype());
  const Dim count = c.dim(1);
  const Dim group_count = ceil_div(count, grouping.size());
  c.graph().require(equal(ceil_div(group_count * grouping.width, word), c[0].dim(axis)),
                    "{} codes are not held by {} words", {count, c[0].dim(axis)});
  const Value words = cast(move_axis(c[0], axis, -1), DType::i64);
  const Value groups = unsqueeze(regrouped(words, word, grouping.width, group_count), -1);
  const Value digits = binary(Op::rem, groups / grouping.weights(c.graph()),
                              scalar_like(groups, Dim(grouping.radix)));
  const Value codes = slice_axis(merge_axes(digits, -2, digits.rank()), -1, 0, count);
  return move_axis(cast(codes, DType::u8), -1, axis);
}

Value lower_dequantize_packed(const Call& c) {
  const Value y = decode_gguf(c.of_rank(0, 1), c.text("format"), to_shape(c.ints("shape")));
  return cast(y, c.dtype("output_dtype", DType::f32));
}

}  // namespace

OperatorGroup packing_operators() {
  std::vector<Operator> rows = {
      {"DequantizePacked", lower_dequantize_packed,
       "The formats with a code book, which are IQ1, IQ2 and IQ3, are refused."},
      {"Pack", lower_pack},
      {"Unpack", lower_unpack},
  };
  return {"Packed codes", "", std::move(rows)};
}

}  // namespace tk
