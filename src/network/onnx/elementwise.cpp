#include <algorithm>
#include <cmath>

#include "network/onnx/activations.h"
#include "network/onnx/tensor_proto.h"
#include "network/operators.h"

namespace tk {
namespace {

template <Op op>
Value lower_unary(const Call& c) {
  return unary(op, c[0]);
}

/// Before opset 7, an attribute says where the second input lines up with the first.
Value second_operand(const Call& c) {
  if (c.opset() >= 7 || !c.flag("broadcast") || !c.has_attribute("axis")) return c[1];
  return placed(c[1], c.axis(c[0].rank()), c[0].rank());
}

template <Op op>
Value lower_binary(const Call& c) {
  return binary(op, c[0], second_operand(c));
}

template <Op op>
Value lower_variadic(const Call& c) {
  Value result = c[0];
  for (const Value next : c.tensors(1)) result = binary(op, result, next);
  return result;
}

Value lower_pow(const Call& c) {
  const Value base = c[0];
  const Value exponent = second_operand(c);
  const bool is_mixed = !is_float(base.dtype()) && is_float(exponent.dtype());
  const bool is_narrow = is_half(base.dtype()) && exponent.dtype() != base.dtype();
  const DType dtype = is_mixed ? DType::f64 : is_narrow ? DType::f32 : base.dtype();
  return cast(binary(Op::pow, cast(base, dtype), cast(exponent, dtype)), base.dtype());
}

/// exp(x) - 1 = tanh(x / 2) * (exp(x) + 1), in which nothing cancels.
Value lower_expm1(const Call& c) {
  const Value x = widened(c[0]);
  const Value y = unary(Op::tanh, x * 0.5) * (unary(Op::exp, x) + 1);
  return cast(select(unary(Op::abs, x) < 1e-20, x, y), c[0].dtype());
}

Value lower_clip(const Call& c) {
  const auto bound = [&](const char* attribute, size_t input) {
    if (c.has_attribute(attribute)) return scalar_like(c[0], c.real(attribute));
    return c.has(input) ? cast(c.scalar(input), c[0].dtype()) : Value();
  };
  Value x = c[0];
  if (const Value low = bound("min", 1)) x = maximum(x, low);
  if (const Value high = bound("max", 2)) x = minimum(x, high);
  return x;
}

Value lower_is_inf(const Call& c) {
  const Value x = widened(c[0]);
  const bool positive = c.flag("detect_positive", true);
  const bool negative = c.flag("detect_negative", true);
  if (positive && negative) return equals(unary(Op::abs, x), INFINITY);
  if (positive || negative) return equals(x, positive ? INFINITY : -INFINITY);
  return full(c.graph(), DType::boolean, x.shape(), 0);
}

/// The `cast` primitive rounds up to a power of two, so the other modes clear the mantissa first.
Value round_to_power_of_two(Value x, const std::string& mode) {
  if (mode == "up") return x;
  constexpr double kHalf = 0x400000;
  constexpr double kExponent = 0x7f800000;
  const Value real = cast(x, DType::f32);
  const Value bits = bitcast(real, DType::u32) + (mode == "nearest" ? kHalf : 0.0);
  return select(unary(Op::is_nan, real), real,
                bitcast(bits & scalar_like(bits, kExponent), DType::f32));
}

/// Before opset 6 the type is named by a text.
DType cast_target(const Call& c) {
  const auto to = c.attributes().find("to");
  if (to == c.attributes().end() || !std::holds_alternative<std::string>(to->second)) {
    return c.dtype("to");
  }
  const std::initializer_list<std::string_view> by_number = {
      "FLOAT",  "UINT8", "INT8",    "UINT16", "INT16",  "INT32", "INT64",
      "STRING", "BOOL",  "FLOAT16", "DOUBLE", "UINT32", "UINT64"};
  return dtype_from_onnx(std::ranges::find(by_number, c.choice("to", by_number)) -
                         by_number.begin() + 1);
}

Value convert(const Call& c, DType dtype) {
  Value x = c[0];
  if (dtype == DType::f8e8m0 && x.dtype() != dtype) {
    x = round_to_power_of_two(x, c.choice("round_mode", {"up", "down", "nearest"}));
  }
  // The standard leaves values that are out of range open. ONNX Runtime keeps their low bits.
  if (is_float(x.dtype()) && is_integer(dtype) && bit_width(dtype) < 8) x = cast(x, DType::i32);
  return cast(x, dtype, c.flag("saturate", true));
}

}  // namespace

OperatorGroup elementwise_operators() {
  std::vector<Operator> rows = {
      {"Abs", lower_unary<Op::abs>},
      {"Acos", lower_unary<Op::acos>},
      {"Acosh", lower_unary<Op::acosh>},
      {"Add", lower_binary<Op::add>},
      {"And", lower_binary<Op::bit_and>},
      {"Asin", lower_unary<Op::asin>},
      {"Asinh", lower_unary<Op::asinh>},
      {"Atan", lower_unary<Op::atan>},
      {"Atanh", lower_unary<Op::atanh>},
      {"BitCast", [](const Call& c) { return bitcast(c[0], c.dtype("to")); }},
      {"BitShift",
       [](const Call& c) {
         const bool is_left = c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
         return binary(is_left ? Op::shift_left : Op::shift_right, c[0], c[1]);
       }},
      {"BitwiseAnd", lower_binary<Op::bit_and>},
      {"BitwiseNot", lower_unary<Op::bit_not>},
      {"BitwiseOr", lower_binary<Op::bit_or>},
      {"BitwiseXor", lower_binary<Op::bit_xor>},
      {"Cast", [](const Call& c) { return convert(c, cast_target(c)); }},
      {"CastLike", [](const Call& c) { return convert(c, c[1].dtype()); }},
      {"Ceil", lower_unary<Op::ceil>},
      {"Clip", lower_clip},
      {"Cos", lower_unary<Op::cos>},
      {"Cosh", lower_unary<Op::cosh>},
      {"Div", lower_binary<Op::div>},
      {"Equal", lower_binary<Op::equal>},
      {"Erf", lower_unary<Op::erf>},
      {"Exp", lower_unary<Op::exp>},
      {"Expm1", lower_expm1},
      {"Floor", lower_unary<Op::floor>},
      {"Greater", [](const Call& c) { return second_operand(c) < c[0]; }},
      {"GreaterOrEqual", [](const Call& c) { return c[1] <= c[0]; }},
      {"IsInf", lower_is_inf},
      {"IsNaN",
       [](const Call& c) {
         return unary(Op::is_nan, is_storage_only(c[0].dtype()) ? widened(c[0]) : c[0]);
       }},
      {"Less", lower_binary<Op::less>},
      {"LessOrEqual", lower_binary<Op::less_equal>},
      {"Log", [](const Call& c) { return logarithm(c[0]); }},
      {"Log1p", lower_unary<Op::log1p>},
      {"Max", lower_variadic<Op::max>},
      {"Mean",
       [](const Call& c) { return lower_variadic<Op::add>(c) / Dim(std::ssize(c.operands())); }},
      {"Min", lower_variadic<Op::min>},
      {"Mod",
       [](const Call& c) {
         return c.flag("fmod") ? binary(Op::rem, c[0], c[1]) : modulo(c[0], c[1]);
       }},
      {"Mul", lower_binary<Op::mul>},
      {"Neg", lower_unary<Op::neg>},
      {"Not", lower_unary<Op::bit_not>},
      {"Or", lower_binary<Op::bit_or>},
      {"Pow", lower_pow},
      {"Reciprocal", [](const Call& c) { return 1.0 / c[0]; }},
      {"Round", lower_unary<Op::round>},
      {"Sign", lower_unary<Op::sign>},
      {"Sin", lower_unary<Op::sin>},
      {"Sinh", lower_unary<Op::sinh>},
      {"Sqrt", lower_unary<Op::sqrt>},
      {"Sub", lower_binary<Op::sub>},
      {"Sum", lower_variadic<Op::add>},
      {"Tan", lower_unary<Op::tan>},
      {"Where", [](const Call& c) { return select(c[0], c[1], c[2]); }},
      {"Xor", lower_binary<Op::bit_xor>},
  };
  return {"Elementwise", "", std::move(rows)};
}

}  // namespace tk
