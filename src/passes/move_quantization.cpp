// Q(f(x)) = f(Q(x)) where f only picks elements, so that f moves a quarter of the bytes and Q joins
// the kernel that computes x. There each instruction counts, so Q is made as short as it can be.

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantized.h"

namespace tk {
namespace {

/// Bounds each recursion. An epilogue has fewer steps.
constexpr int kMaxDepth = 12;

/// Rebuilds one quantization. Its functions take values of the old graph and give new ones.
class Quantizer {
 public:
  Quantizer(Value codes, const Quantization& form, bool relaxed, const Uses& uses,
            const Rewriter& into)
      : codes_(codes), form_(form), relaxed_(relaxed), uses_(uses), into_(into) {}

  Value quantized(Value x, int depth = 0) const {
    // A division in half precision can be a whole step off.
    if (relaxed_ || x.dtype() == DType::f32) {
      if (const Value codes = codes_behind(x)) return into_[codes];
      if (is_private(x, depth) && is_idle_clamp(x)) {
        into_.absorb(x.node());
        return quantized(x.input(0), depth + 1);
      }
    }
    if (is_private(x, depth) && commutes(x)) {
      Values inputs;
      for (const Value input : x.node().inputs) inputs.push_back(quantized(input, depth + 1));
      into_.graph().set_origin(x.node().origin);
      const Value result = with_inputs(x, std::move(inputs));
      into_.graph().set_origin(codes_.node().origin);
      return result;
    }
    Value y = relaxed_ ? scaled(x, 0) : cast(into_[x] / form_.scale, DType::f32);
    if (is_integer(codes_.dtype())) y = unary(Op::round, y);
    return with_inputs(codes_, {form_.zero_point == 0 ? y : y + form_.zero_point});
  }

 private:
  /// Whether nothing but this quantization needs `x`.
  bool is_private(Value x, int depth) const { return depth < kMaxDepth && uses_.count(x) == 1; }

  /// Q(DQ(a)) = a. Not so for float8e5m2, whose infinities saturate.
  Value codes_behind(Value x) const {
    const auto real = as_dequantization(relaxed_ && is_real_cast(x) ? x.input(0) : x);
    if (!real || real->codes().dtype() != codes_.dtype() || codes_.dtype() == DType::f8e5m2) {
      return {};
    }
    const bool same = (real->scale ? uniform(real->scale) : 1) == form_.scale &&
                      (real->zero_point ? uniform(real->zero_point) : 0) == form_.zero_point;
    return same ? real->codes() : Value();
  }

  /// Whether `x` only clamps what the cast saturates anyway, as a ReLU does before uint8.
  bool is_idle_clamp(Value x) const {
    const DType type = codes_.dtype();
    if ((!x.is(Op::min) && !x.is(Op::max)) || (type != DType::i8 && type != DType::u8)) {
      return false;
    }
    const std::optional<double> bound = uniform(x.input(1));
    if (!bound || x.input(0).shape() != x.shape()) return false;
    const double steps = *bound / form_.scale + form_.zero_point + (type == DType::i8 ? 128 : 0);
    return x.is(Op::max) ? steps < 0.25 : steps > 254.75;
  }

  /// A slice is left out: quantizing all of its input would be more work.
  bool commutes(Value x) const {
    if (bit_width(codes_.dtype()) != 8) return false;
    if (x.is(Op::pool)) {
      return x.attributes().kind() == Reduction::max && is_integer(codes_.dtype());
    }
    return x.is(Op::reshape) || x.is(Op::transpose) || x.is(Op::concat);
  }

  /// `x` in float32, without the roundings to half precision that only this quantization sees.
  Value widened(Value x, int depth) const {
    if (is_private(x, depth) && is_real_cast(x)) return widened(x.input(0), depth + 1);
    const bool is_arithmetic = is_unary(x.op()) || is_binary(x.op());
    if (!is_private(x, depth) || !is_half(x.dtype()) || !is_arithmetic) {
      return cast(into_[x], DType::f32);
    }
    Values inputs;
    for (const Value input : x.node().inputs) inputs.push_back(widened(input, depth + 1));
    into_.absorb(x.node());
    return with_inputs(x, std::move(inputs));
  }

  /// Whether a positive factor on `x` can go into constants, or into a fused multiply-add.
  bool absorbs(Value x, int depth) const {
    if (x.is(Op::constant)) return true;
    if (!is_private(x, depth)) return false;
    switch (x.op()) {
      case Op::cast: return is_real_cast(x) && absorbs(x.input(0), depth + 1);
      case Op::mul: return x.input(1).is(Op::constant);
      case Op::add:
      case Op::sub: return absorbs(x.input(0), depth + 1) || absorbs(x.input(1), depth + 1);
      case Op::min:
      case Op::max: return absorbs(x.input(0), depth + 1) && x.input(1).is(Op::constant);
      default: return false;
    }
  }

  /// `x` times the reciprocal of the scale, in float32.
  Value scaled(Value x, int depth) const {
    if (x.is(Op::constant) || !absorbs(x, depth)) return widened(x, depth) * (1 / form_.scale);
    const auto left =
        x.is(Op::mul) ? widened(x.input(0), depth + 1) : scaled(x.input(0), depth + 1);
    if (x.is(Op::cast)) return left;
    const Value right = scaled(x.input(1), depth + 1);
    into_.absorb(x.node());
    return with_inputs(x, {left, right});
  }

  Value codes_;
  Quantization form_;
  bool relaxed_;
  const Uses& uses_;
  const Rewriter& into_;
};

}  // namespace

std::shared_ptr<Graph> move_quantization(const Graph& graph, bool relaxed) {
  const Uses uses(graph);
  return rewrite_if_needed(graph, [&](const Node& old, Rewriter& into) {
    const std::optional<Quantization> form = as_quantization(old.result());
    if (!form) return Value();
    return Quantizer(old.result(), *form, relaxed, uses, into).quantized(form->real);
  });
}

}  // namespace tk
