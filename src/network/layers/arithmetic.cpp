#include <cmath>

#include "network/layers/lowering.h"
#include "network/onnx/activations.h"
#include "network/onnx/matrices.h"

namespace tk {
namespace {

Value times(Value x, double factor) { return factor == 1 ? x : x * factor; }

struct Activation {
  Value (*apply)(Value x, double alpha, double beta);
  ActivationParameters defaults;
};

constexpr Activation kActivations[] = {
    {[](Value x, double, double) { return relu(x); }},
    {[](Value x, double, double) { return unary(Op::sigmoid, x); }},
    {[](Value x, double, double) { return unary(Op::tanh, x); }},
    {[](Value x, double a, double) { return leaky_relu(x, a); }, {0.01}},
    {[](Value x, double a, double) { return elu(x, a); }, {1}},
    {[](Value x, double a, double b) { return elu(x, a) * b; },
     {1.6732632423543772, 1.0507009873554805}},
    {[](Value x, double, double) { return softsign(x); }},
    {[](Value x, double a, double b) { return times(softplus(times(x, b)), a); }, {1, 1}},
    {[](Value x, double a, double b) { return clamp(x, a, b); }, {-HUGE_VAL, HUGE_VAL}},
    {hard_sigmoid, {0.2, 0.5}},
    {[](Value x, double a, double b) { return unary(Op::tanh, x * b) * a; }, {1, 1}},
    {[](Value x, double a, double) { return select(a < x, x, 0); }, {1}},
    {[](Value x, double, double) { return unary(Op::gelu, x); }},
    {[](Value x, double, double) { return unary(Op::gelu_tanh, x); }},
};

Value lower_activation(const Call& c) {
  const auto& [apply, defaults] = choose(c, "operation", kActivations);
  expect(is_float(c[0].dtype()) || c.integer("operation", 0) == 0,
         "only a ReLU takes an input that is not real");
  return apply(c[0], c.real("alpha", defaults.alpha), c.real("beta", defaults.beta));
}

Value lower_parametric_relu(const Call& c) {
  expect_one_rank(c, c.tensors());
  return reshape(onnx(c, "PRelu", {c[0], cast(c[1], c[0].dtype())}), c[0].shape());
}

Value lower_unary(const Call& c) {
  static constexpr std::string_view kOperators[] = {
      "Exp",   "Log",  "Sqrt", "Reciprocal", "Abs",   "Neg",   "Sin",   "Cos",   "Tan",
      "Sinh",  "Cosh", "Asin", "Acos",       "Atan",  "Asinh", "Acosh", "Atanh", "Ceil",
      "Floor", "Erf",  "Not",  "Sign",       "Round", "IsInf", "IsNaN"};
  const std::string_view op_type = choose(c, "operation", kOperators);
  expect(op_type != "Not" || c[0].dtype() == DType::boolean, "kNOT takes a bool input");
  return onnx(c, op_type, {c[0]});
}

Value floor_quotient(Value a, Value b) {
  if (is_float(a.dtype())) return cast(unary(Op::floor, widened(a) / widened(b)), a.dtype());
  return (a - modulo(a, b)) / b;
}

Value lower_elementwise(const Call& c) {
  static constexpr std::string_view kOperators[] = {"Add", "Mul",   "Max",     "Min", "Sub",
                                                    "Div", "Pow",   "",        "And", "Or",
                                                    "Xor", "Equal", "Greater", "Less"};
  const std::string_view op_type = choose(c, "operation", kOperators);
  const Values inputs = of_one_type(c);
  expect_one_rank(c, {c[0], c[1]});
  const bool is_logical = op_type == "And" || op_type == "Or" || op_type == "Xor";
  expect(!is_logical || c[0].dtype() == DType::boolean, "kAND, kOR and kXOR take bool inputs");
  return op_type.empty() ? floor_quotient(inputs[0], inputs[1]) : onnx(c, op_type, inputs);
}

Value lower_select(const Call& c) {
  expect_one_rank(c, {c[0], c[1], c[2]});
  const Values sides = of_one_type(c, 1);
  return select(c[0], sides[0], sides[1]);
}

Value lower_scale(const Call& c) {
  Value x = c[0];
  expect(is_float(x.dtype()), "its input must be real");
  const int64_t axis = c.axis(x.rank(), default_channel_axis(x.rank()));
  const Shape shapes[] = {{1}, {x.dim(axis)}, sizes_between(x, axis, x.rank())};
  const auto coefficients = [&](size_t input, const char* what) {
    const Shape& shape = choose(c, "mode", shapes);
    return placed(shaped_weights(c, input, what, x.dtype(), shape), axis, x.rank());
  };
  if (c.has(1)) x = x * coefficients(1, "scale");
  if (c.has(2)) x = x + coefficients(2, "shift");
  return c.has(3) ? binary(Op::pow, x, coefficients(3, "power")) : x;
}

Value lower_conversion(const Call& c) { return cast(c[0], type_setting(c, "to", c[0].dtype())); }

Value lower_reduce(const Call& c) {
  static constexpr std::string_view kOperators[] = {"ReduceSum", "ReduceProd", "ReduceMax",
                                                    "ReduceMin", "ReduceMean"};
  return onnx(c, choose(c, "operation", kOperators), {c[0]},
              {{"axes", masked_axes(c, c[0])},
               {"keepdims", c.integer("keep", 0)},
               {"noop_with_empty_axes", 1}});
}

Value lower_cumulative(const Call& c) {
  return onnx(c, "CumSum", {c[0], c[1]},
              {{"exclusive", c.integer("exclusive", 0)}, {"reverse", c.integer("reverse", 0)}});
}

Value lower_softmax(const Call& c) {
  return softmax(c[0], c.axis(c[0].rank(), default_channel_axis(c[0].rank())));
}

Value lower_ragged_softmax(const Call& c) {
  const Value x = c.of_rank_from(0, 2);
  const Value lengths = cast(c.of_rank(1, x.rank()), DType::i64);
  const Value counts = positions(x, -1) < reshape(lengths, with_size(x.shape(), -1, 1));
  return select(counts, softmax(select(counts, x, -INFINITY)), 0);
}

/// Over any set of axes, which go last for the purpose.
Value normalize_over(Value x, const Ints& axes, double epsilon) {
  Ints order = axes_between(0, x.rank());
  for (const int64_t axis : axes) std::erase(order, axis);
  const int64_t kept = std::ssize(order);
  order.insert(order.end(), axes.begin(), axes.end());
  const Value moved = transpose(x, order);
  const Value y = reshape(normalize(merge_axes(moved, kept, x.rank()), epsilon), moved.shape());
  const Ints back = inverse_order(order);
  return transpose(y, back);
}

Value lower_normalization(const Call& c) {
  expect_one_rank(c, c.tensors());
  const DType dtype = c[0].dtype();
  const DType compute = type_setting(c, "compute");
  const Value x = is_half(compute) ? cast(c[0], compute) : c[0];
  const Ints axes = masked_axes(c, x);
  const double epsilon = c.real("epsilon");
  const int64_t groups = c.count("groups");
  Value scale = cast(c[1], dtype);
  Value bias = cast(c[2], dtype);
  Value y;
  if (groups == 1) {
    y = normalize_over(x, axes, epsilon);
  } else {
    expect(axes == axes_between(2, x.rank()), "with groups, the mask must name the axes from 2 on");
    c.graph().require(equal(x.dim(1) % groups, 0), "{} channels do not split into {} groups",
                      {x.dim(1), groups});
    const Dim each = x.dim(1) / groups;
    y = normalize_over(split_axis(x, 1, {groups, each}), axes_between(2, x.rank() + 1), epsilon);
    y = reshape(y, x.shape());
    if (!c.flag("scales_channels") && scale.dim(1) == groups) {
      scale = repeat_each(scale, 1, each);
      bias = repeat_each(bias, 1, each);
    }
  }
  return reshape(cast(y, dtype) * scale + bias, x.shape());
}

Value lower_lrn(const Call& c) {
  const Value x = c.of_rank_from(0, 3);
  return reshape(onnx(c, "LRN", {merge_axes(x, 0, x.rank() - 3)}, c.node().attributes), x.shape());
}

Value lower_matrix_multiply(const Call& c) {
  enum Form : uint8_t { matrix, flipped, vector };
  static constexpr Form kForms[] = {matrix, flipped, vector};
  const Form forms[] = {choose(c, "first", kForms), choose(c, "second", kForms)};
  Values sides = of_one_type(c);
  for (const size_t i : {0, 1}) {
    c.of_rank_from(i, forms[i] == vector ? 1 : 2);
    if (forms[i] == flipped) sides[i] = transposed(sides[i]);
    if (forms[i] == vector)
      sides[i] = unsqueeze(sides[i], sides[i].rank() - 1 + static_cast<int>(i));
  }
  expect_one_rank(c, sides);
  Value y = matmul(sides[0], sides[1]);
  if (forms[0] == vector) y = squeeze(y, -2);
  return forms[1] == vector ? squeeze(y, -1) : y;
}

}  // namespace

ActivationParameters default_activation_parameters(int64_t operation) {
  KILN_ASSERT(operation >= 0 && operation < std::ssize(kActivations));
  return kActivations[operation].defaults;
}

std::vector<Operator> arithmetic_layers() {
  return {
      {"Activation", lower_activation},
      {"Cast", lower_conversion},
      {"Cumulative", lower_cumulative},
      {"Einsum", [](const Call& c) { return einsum(c.text("equation"), of_one_type(c)); }},
      {"ElementWise", lower_elementwise},
      {"Identity", lower_conversion},
      {"LRN", lower_lrn},
      {"MatrixMultiply", lower_matrix_multiply},
      {"Normalization", lower_normalization},
      {"ParametricReLU", lower_parametric_relu},
      {"RaggedSoftmax", lower_ragged_softmax},
      {"Reduce", lower_reduce},
      {"Scale", lower_scale},
      {"Select", lower_select},
      {"Softmax", lower_softmax},
      {"Unary", lower_unary},
  };
}

}  // namespace tk
