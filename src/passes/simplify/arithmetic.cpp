// These hold for every value, infinities, NaN and the sign of zero included, but where it is said.

#include <cmath>

#include "ir/derivation.h"
#include "ir/ops.h"
#include "passes/patterns.h"
#include "passes/quantized.h"
#include "passes/simplify/rules.h"

namespace tk {
namespace {

bool is_single(Value x) { return x.constant() != nullptr && x.constant()->size() == 1; }

bool is_commutative(Op op) {
  return op == Op::add || op == Op::mul || op == Op::equal ||
         (op >= Op::bit_and && op <= Op::bit_xor);
}

/// Whether casting from `from` to `to` changes no value.
bool is_widening(DType from, DType to) {
  if (is_storage_only(from) || is_storage_only(to)) return false;
  if (from == DType::boolean) return true;
  if (to == DType::boolean || bit_width(to) <= bit_width(from)) return false;
  if (is_float(from)) return is_float(to);
  return is_signed_integer(to) || (is_unsigned(to) && is_unsigned(from));
}

/// cast(cast(a, wider), t) = cast(a, t)
Value of_cast(Value x) {
  const Value source = x.input(0);
  if (source.dtype() == x.dtype()) return source;
  if (!source.is(Op::cast) || !is_widening(source.input(0).dtype(), source.dtype())) return {};
  return cast(source.input(0), x.dtype(), x.attributes().flag("saturate"));
}

Value of_select(Value x) {
  const Value condition = x.input(0);
  const Value a = x.input(1);
  const Value b = x.input(2);
  if (a == b) return a;
  if (const auto known = uniform(condition)) return *known != 0 ? a : b;
  // select(!c, a, b) = select(c, b, a)
  if (condition.is(Op::bit_not)) return select(condition.input(0), b, a);
  // select(c, select(c, a, _), b) = select(c, a, b), and likewise on the other side.
  if (a.is(Op::select) && a.input(0) == condition) return select(condition, a.input(1), b);
  if (b.is(Op::select) && b.input(0) == condition) return select(condition, a, b.input(2));
  if (x.dtype() != DType::boolean) return {};
  if (uniform(a) == 1 && uniform(b) == 0) return condition;
  return uniform(a) == 0 && uniform(b) == 1 ? unary(Op::bit_not, condition) : Value();
}

/// As NumPy and PyTorch do, this takes sqrt for a power of 1/2, which differs at -0 and -inf.
Value power(Value base, double exponent) {
  if (exponent == 1) return base;
  if (!is_float(base.dtype())) return {};
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  if (exponent == -1) return 1.0 / base;
  if (exponent == 0.5) return unary(Op::sqrt, base);
  return exponent == -0.5 ? 1.0 / unary(Op::sqrt, base) : Value();
}

Value of_binary(Value x) {
  const Value a = x.input(0);
  const Value b = x.input(1);
  // k + a = a + k: the rules and passes after this one look for a constant on the right.
  if (is_commutative(x.op()) && a.is(Op::constant) && !b.is(Op::constant)) {
    return with_inputs(x, {b, a});
  }
  const bool logical = a.dtype() == DType::boolean;
  if (a == b && (x.is(Op::bit_and) || x.is(Op::bit_or) || x.is(Op::min) || x.is(Op::max))) return a;
  if (x.is(Op::sub) && is_zero(b)) return a;
  // Saving a sum with 0 or a product with 1 is no reason to fix a weight.
  if (!x.is(Op::pow) && is_uniform(b) && is_refittable(*under_views(b).constant())) return {};
  const std::optional<double> k = uniform(b);
  if (!k) return {};
  switch (x.op()) {
    // -0 + 0 is 0, so the float that adds nothing is -0.
    case Op::add: return *k == 0 && (!is_float(a.dtype()) || std::signbit(*k)) ? a : Value();
    case Op::mul:
    case Op::div: return *k == 1 ? a : Value();
    case Op::pow: return power(a, *k);
    case Op::bit_and: return *k == 0 ? b : logical ? a : Value();
    case Op::bit_or: return *k == 0 ? a : logical ? b : Value();
    case Op::equal: return !logical ? Value() : *k != 0 ? a : unary(Op::bit_not, a);
    default: return {};
  }
}

/// f(select(c, j, k), l) = select(c, f(j, l), f(k, l)) for single constants, where a cast of c
/// counts as select(c, 1, 0). However a mask is turned into scores, it becomes one select.
Value through_choice(Value x) {
  Value condition;
  Values if_true;
  Values if_false;
  for (const Value input : x.node().inputs) {
    if (is_single(input)) {
      if_true.push_back(input);
      if_false.push_back(input);
      continue;
    }
    const bool is_cast = input.is(Op::cast) && input.input(0).dtype() == DType::boolean;
    const bool is_choice =
        input.is(Op::select) && is_single(input.input(1)) && is_single(input.input(2));
    if (!(is_cast || is_choice) || (condition && condition != input.input(0))) return {};
    condition = input.input(0);
    for (const int truth : {1, 0}) {
      const Value branch =
          is_choice ? input.input(2 - truth) : with_inputs(input, {scalar_like(condition, truth)});
      (truth == 1 ? if_true : if_false).push_back(with_rank(branch, x.rank()));
    }
  }
  if (!condition) return {};
  return select(condition, with_inputs(x, if_true), with_inputs(x, if_false));
}

Value rule_for(Value x) {
  if (x.is(Op::cast)) return of_cast(x);
  if (x.is(Op::select)) return of_select(x);
  if (is_binary(x.op())) return of_binary(x);
  // --a = a and !!a = a
  const bool involution = x.is(Op::neg) || x.is(Op::bit_not);
  return involution && x.input(0).is(x.op()) ? x.input(0).input(0) : Value();
}

}  // namespace

Value simplify_arithmetic(Value x) {
  // A check must not meet a value that no element takes, as it would on both sides of a choice.
  if (!is_elementwise(x.op()) || x.is(Op::check_index)) return {};
  const Value simpler = rule_for(x);
  return simpler ? expand(simpler, x.shape()) : through_choice(x);
}

}  // namespace tk
