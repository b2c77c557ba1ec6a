// Moves into the attention primitive what it can do for nothing: scales, repeated heads, broadcast
// masks and causality.

#include <cmath>

#include "ir/derivation.h"
#include "ir/ops.h"
#include "passes/patterns.h"
#include "passes/simplify/rules.h"

namespace tk {
namespace {

/// No mask is a sum or a conjunction of more parts than this depth allows.
constexpr int kMaskDepth = 4;

/// attention(q * c, k, scale) = attention(q, k, scale * c), and likewise for k.
Value without_scale(Value x, double& scale) {
  const std::optional<Scaled> scaled = as_scaled(under_views(x));
  if (!scaled || scaled->factor < 0 || !std::isnormal(static_cast<float>(scale * scaled->factor))) {
    return x;
  }
  scale *= scaled->factor;
  return with_views(x, scaled->value);
}

/// The [B, G, T, D] whose heads `x` repeats, each several times in a row; or none.
Value distinct_heads(Value x) {
  const Value repeated = x.is(Op::reshape) ? x.input(0) : x;
  const Value source = unexpanded(repeated);
  const int rank = repeated.rank();
  if (source == repeated || rank != (x.is(Op::reshape) ? 5 : 4)) return {};
  const Dim groups = rank == 5 ? repeated.dim(1) : 1;
  const bool same_heads =
      repeated.dim(0) == x.dim(0) && repeated.dim(-2) == x.dim(2) && repeated.dim(-1) == x.dim(3);
  if (!same_heads || source.dim(-3) != 1 || repeated.dim(-3) == 1 || groups.range().low < 1)
    return {};
  Shape shape = repeated.shape();
  shape[rank - 3] = 1;
  return reshape(expand(source, shape), {x.dim(0), groups, x.dim(2), x.dim(3)});
}

/// An additive mask as select(condition, kept, fill), or the other way round if `inverted`.
struct Gate {
  Value condition;
  bool inverted = false;
  Value kept;  ///< None stands for 0.
  double fill = 0;
};

/// A constant of zeros and one other value, such as a model's buffer or a fixed-shape export holds.
std::optional<Gate> constant_gate(Value mask) {
  const Tensor& table = *under_views(mask).constant();
  if (!may_read(table)) return std::nullopt;
  fix(table);
  double fill = 0;
  const Tensor visible(DType::boolean, table.shape());
  for (int64_t i = 0; i < table.size(); ++i) {
    const double value = table.real(i);
    if (fill == 0) fill = value;
    if (value != 0 && value != fill) return std::nullopt;
    visible.data<bool>()[i] = value == 0;
  }
  return Gate{with_views(mask, constant(mask.graph(), visible)), false, {}, fill};
}

std::optional<Gate> as_gate(Value mask) {
  const Value source = under_views(mask);
  if (source.is(Op::constant)) return constant_gate(mask);
  if (!source.is(Op::select)) return std::nullopt;
  const auto as_mask = [&](Value part) { return with_views(mask, expand(part, source.shape())); };
  for (const size_t side : {2, 1}) {
    const std::optional<double> fill = uniform(source.input(side));
    if (!fill || !is_mask_fill(*fill, mask.dtype())) continue;
    const Value kept = source.input(3 - side);
    const Value condition = source == mask ? source.input(0) : as_mask(source.input(0));
    return Gate{condition, side == 1, uniform(kept) == 0 ? Value() : as_mask(kept), *fill};
  }
  return std::nullopt;
}

/// Takes the causal part out of the mask of one attention, where that changes no result. Each
/// function gives nothing if there is no such part, and else what remains, which may be none.
class CausalPart {
 public:
  CausalPart(Positions& positions, const Dim& queries, const Dim& keys)
      : positions_(positions), queries_(queries), keys_(keys) {}

  /// A finite fill hides a key only if its row has another that is visible: a row that padding
  /// masks entirely attends to all keys, later ones too. So a finite causal mask must stand alone.
  std::optional<Value> remove(Value mask, int depth = 0) {
    if (mask.is(Op::add) && depth < kMaskDepth) {
      for (const size_t side : {0, 1}) {
        const Value other = mask.input(1 - side);
        if (const auto rest = remove(unexpanded(mask.input(side)), depth + 1)) {
          return *rest ? *rest + other : other;
        }
      }
    }
    const std::optional<Gate> gate = as_gate(mask);
    if (!gate || !is_mask_fill(gate->fill, mask.dtype())) return std::nullopt;
    const std::optional<Value> rest = remove_factor(gate->condition, gate->inverted, 0);
    if (!rest) return std::nullopt;
    if (!std::isinf(gate->fill) && (depth > 0 || *rest || gate->kept)) return std::nullopt;
    if (!*rest) return gate->kept;
    const Value kept = gate->kept ? gate->kept : scalar_like(mask, 0);
    const Value fill = scalar_like(mask, gate->fill);
    return gate->inverted ? select(*rest, fill, kept) : select(*rest, kept, fill);
  }

 private:
  /// From a conjunction of what is visible or, if `inverted`, a disjunction of what is hidden.
  std::optional<Value> remove_factor(Value condition, bool inverted, int depth) {
    if (is_causal(condition, inverted)) return Value();
    const Op join = inverted ? Op::bit_or : Op::bit_and;
    if (!condition.is(join) || depth == kMaskDepth) return std::nullopt;
    for (const size_t side : {0, 1}) {
      const Value other = condition.input(1 - side);
      if (const auto rest = remove_factor(condition.input(side), inverted, depth + 1)) {
        return *rest ? binary(join, *rest, other) : other;
      }
    }
    return std::nullopt;
  }

  bool is_causal(Value condition, bool inverted) {
    if (condition.dim(2) != queries_ || condition.dim(3) != keys_) return false;
    const Dims at = positions_.indices(condition.shape());
    const std::optional<Dim> value = positions_.element(condition, at);
    if (!value) return false;
    const Dim visible = inverted ? 1 - *value : *value;
    const Dim last = at[2] + keys_ - queries_;
    return visible == less_equal(at[3], last) || visible == less(at[3], last + 1);
  }

  Positions& positions_;
  Dim queries_;
  Dim keys_;
};

/// The mask before any broadcast or widening; none if it is 0.
Value smallest_mask(Value mask) {
  if (uniform(mask) == 0) return {};
  if (mask.is(Op::expand)) return mask.input(0);
  const bool widened =
      mask.is(Op::cast) && is_half(mask.input(0).dtype()) && !is_half(mask.dtype());
  return widened ? mask.input(0) : mask;
}

}  // namespace

Value simplify_attention(Value x, Positions& positions) {
  const Attributes& attributes = x.attributes();
  const Values& inputs = x.node().inputs;
  const Value old_mask = mask_among(inputs);
  AttentionOptions options{old_mask ? smallest_mask(old_mask) : old_mask, attributes.real("scale"),
                           attributes.flag("causal"), attributes.flag("zero_masked"),
                           lengths_among(inputs)};
  const Value q = without_scale(inputs[0], options.scale);
  Value k = without_scale(inputs[1], options.scale);
  Value v = inputs[2];

  const Value keys = distinct_heads(k);
  const Value values = keys ? distinct_heads(v) : Value();
  if (values && keys.dim(1) == values.dim(1)) {
    k = keys;
    v = values;
  }

  // With as many keys as queries, a causal row is never empty.
  const bool rows_see_a_key = !options.lengths && provably_at_most(q.dim(2), k.dim(2));
  if (options.mask && options.mask == old_mask && rows_see_a_key) {
    if (const auto rest = CausalPart(positions, q.dim(2), k.dim(2)).remove(options.mask)) {
      options.mask = *rest;
      options.causal = true;
    }
  }
  if (q.dim(2) == 1) options.causal = false;
  if (!options.mask && rows_see_a_key) options.zero_masked = false;

  const bool unchanged = q == inputs[0] && k == inputs[1] && options.mask == old_mask &&
                         options.causal == attributes.flag("causal");
  return unchanged ? Value() : attention(q, k, v, options);
}

}  // namespace tk
