// What ONNX Runtime's optimizer fuses, taken apart again.

#include "network/onnx/microsoft_fused.h"
#include "ir/index_check.h"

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
  const auto rows = [&](size_t table, Value ids, const char* what) {
    return gather(c[table], check_index(ids, c[table].dim(0), Negative::refused, what), 0);
  };
  const Value places =
      c.has(8) ? rows(3, c[8], "a position") : slice_axis(c[3], 0, 0, tokens.dim(1));
  Value sum = rows(2, tokens, "a token") + places;
  if (c.has(1)) sum = sum + rows(4, c[1], "a segment");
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

Value lower_fused_gemm(const Call& c) {
  const Value y = lower_as(c, "Gemm", {c[0], c[1], c.optional(2)}, c.attributes())[0];
  return fused_activation(c, y);
}

Value lower_bias_split_gelu(const Call& c) {
  const Value x = c.of_rank_from(0, 1) + c[1];
  const Dim half = x.dim(-1) / 2;
  return slice_axis(x, -1, 0, half) * unary(Op::gelu, slice_axis(x, -1, half, half));
}

/// The rows of the bias are repeated one at a time, or all together.
Value lower_bias_softmax(const Call& c) {
  const Value x = c[0];
  const Dim width = volume_between(x, c.axis(x.rank(), 1), x.rank());
  const Dim rows = product(c[1].shape()) / width;
  const Dim repeats = volume_between(x, 0, c.axis(x.rank(), 1)) / rows;
  const bool is_inner = c.flag("is_inner_broadcast");
  const Value scores =
      reshape(x, is_inner ? Shape{rows, repeats, width} : Shape{repeats, rows, width});
  const Value bias = unsqueeze(reshape(c[1], {rows, width}), is_inner ? 1 : 0);
  return reshape(softmax(scores + bias), x.shape());
}

}  // namespace

Value fused_activation(const Call& c, Value x) {
  const std::string name =
      c.choice("activation", {"", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu",
                              "ParametricSoftplus", "Relu", "ScaledTanh", "Selu", "Sigmoid",
                              "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  if (name.empty()) return x;
  // A convolution lists the parameters, and a product names them.
  const std::vector<double> listed = c.reals("activation_params");
  const std::vector<std::string> names = name == "Clip"
                                             ? std::vector<std::string>{"min", "max"}
                                             : std::vector<std::string>{"alpha", "beta", "gamma"};
  NetworkAttributes parameters;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string own = "activation_" + names[i];
    if (i < listed.size()) parameters[names[i]] = listed[i];
    if (c.has_attribute(own)) parameters[names[i]] = c.real(own);
  }
  return lower_as(c, name, {x}, parameters)[0];
}

OperatorGroup microsoft_fused_operators() {
  std::vector<Operator> rows = {
      {"BiasAdd", [](const Call& c) { return c[0] + c[1] + c[2]; }},
      {"BiasGelu", [](const Call& c) { return unary(Op::gelu, c[0] + c[1]); }},
      {"BiasSoftmax", lower_bias_softmax},
      {"BiasSplitGelu", lower_bias_split_gelu},
      {"EmbedLayerNormalization", lower_embed_norm},
      {"FastGelu", [](const Call& c) { return unary(Op::gelu_tanh, plus(c[0], c.optional(1))); }},
      {"FusedGemm", lower_fused_gemm},
      {"FusedMatMul", lower_fused_matmul},
      {"FusedMatMulActivation",
       [](const Call& c) { return fused_activation(c, lower_fused_matmul(c)); }},
      {"Gelu", [](const Call& c) { return unary(Op::gelu, c[0]); }},
      {"GemmFastGelu",
       [](const Call& c) {
         return unary(Op::gelu_tanh, plus(matrix_product(c[0], c[1]), c.optional(2)));
       }},
      {"QuickGelu", [](const Call& c) { return swish(c[0], c.real("alpha", 1.702)); }},
      {"SkipLayerNormalization",
       [](const Call& c) { return skip_norm(c, true, c.optional(3), c.optional(4)); }},
      {"SkipSimplifiedLayerNormalization",
       [](const Call& c) { return skip_norm(c, false, Value(), c.optional(3)); }},
      {"TransposeMatMul", lower_fused_matmul},
  };
  return {"Fused layers", "com.microsoft", std::move(rows)};
}

}  // namespace tk
