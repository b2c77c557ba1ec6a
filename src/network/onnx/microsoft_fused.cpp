// What ONNX Runtime's optimizer fuses, taken apart again.

#include "network/onnx/activations.h"
#include "network/onnx/matrices.h"
#include "network/operators.h"

namespace tk {
namespace {

Value plus(Value x, Value term) { return term ? x + term : x; }

Value norm(const Call& c, Value x, bool center, Value gamma, Value beta) {
  const Value normalized = normalize(x, c.real("epsilon", 1e-12), center);
  return plus(normalized * gamma, beta);
}

Values skip_norm(const Call& c, bool center, Value beta, Value bias) {
  const Value sum = plus(c[0], bias) + c[1];
  const Value y = norm(c, sum, center, c[2], beta);
  if (!c.wants(1) && !c.wants(2)) return {y, Value(), Value(), sum};
  const Value wide = cast(sum, DType::f32);
  const Value mean = reduce(Reduction::mean, wide, {-1});
  const Value rest = center ? wide - mean : wide;
  const Value variance = reduce(Reduction::mean, rest * rest, {-1}) + c.real("epsilon", 1e-12);
  return {y, mean, 1.0 / unary(Op::sqrt, variance), sum};
}

Values lower_embed_norm(const Call& c) {
  const Value tokens = c.of_rank(0, 2);
  const Value places = c.has(8) ? gather(c[3], c[8], 0) : slice_axis(c[3], 0, 0, tokens.dim(1));
  Value sum = gather(c[2], tokens, 0) + places;
  if (c.has(1)) sum = sum + gather(c[4], c[1], 0);
  const Value lengths = c.has(7) ? flatten(reduce(Reduction::sum, c.of_rank(7, 2), {1}))
                                 : full(c.graph(), DType::i32, {tokens.dim(0)}, 0);
  return {norm(c, sum, true, c[5], c[6]), lengths, sum};
}

Value lower_fused_matmul(const Call& c) {
  const auto operand = [&](size_t input, const char* batch_flag, const char* flag) {
    const Value x = c.flag(batch_flag) ? move_axis(c[input], 0, -2) : c[input];
    return c.flag(flag) && x.rank() > 1 ? transposed(x) : x;
  };
  const Value a = operand(0, "transBatchA", "transA");
  const Value y = matrix_product(a, operand(1, "transBatchB", "transB"));
  return c.real("alpha", 1) == 1 ? y : y * c.real("alpha");
}

}  // namespace

OperatorGroup microsoft_fused_operators() {
  std::vector<Operator> rows = {
      {"BiasGelu", [](const Call& c) { return unary(Op::gelu, c[0] + c[1]); }},
      {"EmbedLayerNormalization", lower_embed_norm},
      {"FastGelu", [](const Call& c) { return unary(Op::gelu_tanh, plus(c[0], c.optional(1))); }},
      {"FusedMatMul", lower_fused_matmul},
      {"Gelu", [](const Call& c) { return unary(Op::gelu, c[0]); }},
      {"QuickGelu", [](const Call& c) { return swish(c[0], c.real("alpha", 1.702)); }},
      {"SkipLayerNormalization",
       [](const Call& c) { return skip_norm(c, true, c.optional(3), c.optional(4)); }},
      {"SkipSimplifiedLayerNormalization",
       [](const Call& c) { return skip_norm(c, false, Value(), c.optional(3)); }},
  };
  return {"Fused layers", "com.microsoft", std::move(rows)};
}

}  // namespace tk
