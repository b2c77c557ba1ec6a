#include "network/onnx/activations.h"

#include "network/operators.h"

namespace tk {

Value relu(Value x) { return maximum(x, scalar_like(x, 0)); }
Value leaky_relu(Value x, double alpha) { return select(x < 0, x * alpha, x); }
Value elu(Value x, double alpha) { return select(x < 0, (unary(Op::exp, x) - 1) * alpha, x); }
Value hard_sigmoid(Value x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }
Value softsign(Value x) { return x / (unary(Op::abs, x) + 1); }
Value swish(Value x, double alpha) { return x * unary(Op::sigmoid, alpha == 1 ? x : x * alpha); }

Value softplus(Value x) {
  // log(exp(x) + 1), in a form that cannot overflow.
  return relu(x) + unary(Op::log1p, unary(Op::exp, -unary(Op::abs, x)));
}

Value logarithm(Value x) {
  const auto reduces = [](Value y, Reduction kind) {
    return y.is(Op::reduce) && y.attributes().kind() == kind;
  };
  if (!reduces(x, Reduction::sum) || !x.input(0).is(Op::exp)) return unary(Op::log, x);
  const Value shifted = x.input(0).input(0);
  if (!shifted.is(Op::sub) || !reduces(shifted.input(1), Reduction::max) ||
      shifted.input(1).input(0) != shifted.input(0) || shifted.input(1).shape() != x.shape()) {
    return unary(Op::log, x);
  }
  const Value wide = widened(shifted);
  const Value is_greatest = equals(wide, 0);
  const Ints axes = x.attributes().ints("axes");
  const Value ties = reduce(Reduction::sum, cast(is_greatest, wide.dtype()), axes) - 1;
  const Value rest = reduce(Reduction::sum, select(~is_greatest, unary(Op::exp, wide), 0), axes);
  return cast(unary(Op::log1p, rest + ties), x.dtype());
}

Value log_softmax(Value x, int64_t axis) {
  const Value wide = widened(x);
  const Value shifted = wide - reduce(Reduction::max, wide, {axis});
  const Value total = reduce(Reduction::sum, unary(Op::exp, shifted), {axis});
  return cast(shifted - logarithm(total), x.dtype());
}

namespace {

Value hardmax(Value x, int64_t axis) {
  return cast(equals(positions(x, axis), arg_reduce(Reduction::max, x, axis)), x.dtype());
}

/// Before opset 13 these work on all the axes from `axis` on, taken as one.
template <Value (*function)(Value, int64_t)>
Value lower_along_axis(const Call& c) {
  const Value x = c[0];
  if (c.opset() >= 13) return function(x, c.axis(x.rank(), -1));
  const int64_t axis = c.axis(x.rank(), std::min(1, x.rank() - 1));
  return reshape(function(merge_axes(x, axis, x.rank()), axis), x.shape());
}

Value lower_celu(const Call& c) {
  const double alpha = c.real("alpha", 1);
  const Value x = widened(c[0]);
  const Value curve = (unary(Op::exp, x / alpha) - 1) * alpha;
  return cast(relu(x) + minimum(curve, scalar_like(x, 0)), c[0].dtype());
}

Value lower_gelu(const Call& c) {
  const bool is_exact = c.choice("approximate", {"none", "tanh"}) == "none";
  return unary(is_exact ? Op::gelu : Op::gelu_tanh, c[0]);
}

Value lower_prelu(const Call& c) {
  const Value x = c[0];
  const bool is_per_channel = c.opset() < 7 && c[1].rank() == 1 && x.rank() > 1;
  return select(x < 0, x * (is_per_channel ? placed(c[1], 1, x.rank()) : c[1]), x);
}

Value lower_selu(const Call& c) {
  return elu(c[0], c.real("alpha", 1.6732632423543772)) * c.real("gamma", 1.0507009873554805);
}

Value lower_shrink(const Call& c) {
  const Value x = is_float(c[0].dtype()) ? c[0] : cast(c[0], DType::f64);
  const double limit = c.real("lambd", 0.5);
  const double bias = c.real("bias", 0);
  return cast(select(x < -limit, x + bias, select(limit < x, x - bias, 0)), c[0].dtype());
}

}  // namespace

OperatorGroup activation_operators() {
  std::vector<Operator> rows = {
      {"Celu", lower_celu},
      {"Elu", [](const Call& c) { return elu(c[0], c.real("alpha", 1)); }},
      {"GeGLU", [](const Call& c) { return lower_gelu(c) * c[1]; }},
      {"Gelu", lower_gelu},
      {"HardSigmoid",
       [](const Call& c) { return hard_sigmoid(c[0], c.real("alpha", 0.2), c.real("beta", 0.5)); }},
      {"HardSwish", [](const Call& c) { return c[0] * hard_sigmoid(c[0], 1.0 / 6, 0.5); }},
      {"Hardmax", lower_along_axis<hardmax>},
      {"LeakyRelu", [](const Call& c) { return leaky_relu(c[0], c.real("alpha", 0.01)); }},
      {"LogSoftmax", lower_along_axis<log_softmax>},
      {"Mish", [](const Call& c) { return c[0] * unary(Op::tanh, softplus(c[0])); }},
      {"PRelu", lower_prelu},
      {"Relu", [](const Call& c) { return relu(c[0]); }},
      {"Selu", lower_selu},
      {"Shrink", lower_shrink},
      {"Sigmoid", [](const Call& c) { return unary(Op::sigmoid, c[0]); }},
      {"Softmax", lower_along_axis<softmax>},
      {"Softplus", [](const Call& c) { return softplus(c[0]); }},
      {"Softsign", [](const Call& c) { return softsign(c[0]); }},
      {"SwiGLU", [](const Call& c) { return swish(c[0], c.real("alpha", 1)) * c[1]; }},
      {"Swish", [](const Call& c) { return swish(c[0], c.real("alpha", 1)); }},
      {"Tanh", [](const Call& c) { return unary(Op::tanh, c[0]); }},
      {"ThresholdedRelu", [](const Call& c) { return select(c.real("alpha", 1) < c[0], c[0], 0); }},
  };
  return {"Activations", "", std::move(rows)};
}

}  // namespace tk
