// What tells attention where its tokens stand.

#include <cmath>

#include "network/onnx/attention.h"
#include "network/operators.h"

namespace tk {
namespace {

/// T5's. Near distances have a bucket each, and far ones share buckets that grow geometrically.
Value lower_relative_position_bias(const Call& c) {
  const Value table = c.of_rank(0, 2);
  const bool is_bidirectional = c.flag("is_bidirectional");
  const int64_t buckets = table.dim(0).value() / (is_bidirectional ? 2 : 1);
  const int64_t near = buckets / 2;
  const auto exact = static_cast<double>(near);
  const Value offset = arange(c.graph(), c.dim(2), 1, 2) - arange(c.graph(), c.dim(1), 0, 2);
  const Value distance =
      is_bidirectional ? unary(Op::abs, offset) : maximum(-offset, scalar_like(offset, 0));
  // Some distances lie on the edge of a bucket, where rounding must not decide.
  constexpr double kSlack = 1e-9;
  const double span = std::log(static_cast<double>(c.count("max_distance")) / exact);
  const Value share = unary(Op::log, cast(distance, DType::f64) / exact) / span;
  const Value far = cast(share * Dim(buckets - near) + (exact + kSlack), DType::i64);
  Value bucket = select(distance < exact, distance, clamp_index(far, buckets));
  if (is_bidirectional) bucket = select(0 < offset, bucket + Dim(buckets), bucket);
  // The table is declared as [buckets, heads], but stored by head.
  return unsqueeze(gather(reshape(table, {table.dim(1), table.dim(0)}), bucket, 1), 0);
}

Value lower_gated_position_bias(const Call& c) {
  Value query = c[0];
  if (c.has(6)) query = lower_as(c, "RestorePadding", {query, c[6]}, {}, kMicrosoftDomain)[0];
  const Value logits = matmul(split_heads(query + c[1], c.count("num_heads")), c[3]) + c[4];
  const Value sums = reduce(Reduction::sum, split_axis(logits, 3, {2, logits.dim(3) / 2}), {4});
  const Value gates = unary(Op::sigmoid, sums);
  return (pick(gates, 3, 0) * (pick(gates, 3, 1) * c[5] - 1) + 2) * c[2];
}

Values lower_gemma_rotary_embedding(const Call& c) {
  const Value cos = unsqueeze(cast(unary(Op::cos, c.of_rank(0, 3)), c[1].dtype()), 1);
  const Value sin = unsqueeze(cast(unary(Op::sin, c[0]), c[1].dtype()), 1);
  return {c[1] * cos + c[2] * sin, c[3] * cos + c[4] * sin};
}

}  // namespace

OperatorGroup microsoft_position_operators() {
  std::vector<Operator> rows = {
      {"GatedRelativePositionBias", lower_gated_position_bias},
      {"GemmaRotaryEmbedding", lower_gemma_rotary_embedding},
      {"RelativePositionBias", lower_relative_position_bias},
  };
  return {"Positions", kMicrosoftDomain, std::move(rows)};
}

}  // namespace tk
