// matmul(softmax(f(matmul(q, k'))), v), where f scales and masks, becomes attention. So does
// its transpose, matmul(v', softmax(...)'), which models with channels first write. The mask is
// left as it is spelled; `simplify/attention.cpp` makes it small.

#include <algorithm>

#include "ir/attention_mask.h"
#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/simplify/rules.h"

namespace tk {
namespace {

constexpr size_t kMaxSteps = 8;
/// Adding any score that float32 has digits for leaves a number this low as it is.
constexpr double kAbsorbing = kHidingMask;

bool is_attention_type(DType dtype) { return dtype == DType::f32 || is_half(dtype); }

Shape leading_axes(Value x) { return {x.shape().begin(), x.shape().end() - 2}; }

Shape with_matrix_of(Shape leading, Value x) {
  leading.insert(leading.end(), {x.dim(-2), x.dim(-1)});
  return leading;
}

/// Broadcasts the leading axes of `x` to `from`, and reshapes them to `to`.
Value regroup(Value x, const Shape& from, const Shape& to) {
  return reshape(expand(x, with_matrix_of(from, x)), with_matrix_of(to, x));
}

/// A cast between floats, or a reshape that leaves each matrix whole.
bool only_recasts(Value x) {
  if (!x.is(Op::cast) && !x.is(Op::reshape)) return false;
  const Value source = x.input(0);
  return is_attention_type(source.dtype()) && source.rank() >= 2 && source.dim(-1) == x.dim(-1) &&
         source.dim(-2) == x.dim(-2);
}

Value swap_last_axes(Value x) { return move_axis(x, -1, -2); }

bool swaps_last_axes(Value x) {
  if (!x.is(Op::transpose)) return false;
  Ints order = x.attributes().ints("order");
  std::swap(order[x.rank() - 1], order[x.rank() - 2]);
  return std::ranges::is_sorted(order);
}

/// A node between the two matmuls, and which of its inputs carries the scores.
struct Step {
  Value value;
  size_t side = 0;
};

struct Match {
  Value scores;             ///< The first matmul.
  std::vector<Step> steps;  ///< From the softmax back to it.
  Values parts;             ///< From the second matmul back to the softmax.
  Value scaled_rows;  ///< Its product with a factor for each row or head, if that comes first.
  bool zero_masked = false;
  bool is_transposed = false;
  DType dtype = DType::f32;  ///< Of the primitive.
};

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : uses_(graph) {}

  /// Nothing if anything else reads the scores or the weights, which would be computed twice.
  std::optional<Match> match(Value root) const {
    if (!root.is(Op::matmul) || !is_attention_type(root.dtype())) return std::nullopt;
    if (root.input(0).dim(-1) != root.input(1).dim(-2)) return std::nullopt;
    if (auto found = match(root, root.input(0), {})) return found;
    const Value turned = root.input(1);
    if (!swaps_last_axes(turned) || uses_.count(turned) != 1) return std::nullopt;
    return match(root, turned.input(0), {.parts = {turned}, .is_transposed = true});
  }

 private:
  /// From the weights `x`.
  std::optional<Match> match(Value root, Value x, Match found) const {
    if (leading_axes(x) != leading_axes(root)) return std::nullopt;
    for (size_t readers = 1; uses_.count(x) == readers && found.parts.size() < kMaxSteps;) {
      found.parts.push_back(x);
      if (x.is(Op::softmax)) {
        if (!descend(x.input(0), found)) break;
        if (found.scores.dtype() == root.dtype() || is_widened_by_chance(root, found))
          found.dtype = found.scores.dtype();
        return found;
      }
      const bool guard = zeroes_nan(x);
      if (!guard && !only_recasts(x)) break;
      found.zero_masked = found.zero_masked || guard;
      readers = guard ? 2 : 1;
      x = x.input(guard ? 2 : 0);
    }
    return std::nullopt;
  }

  /// A float32 mask makes PyTorch's older exporter widen all after the scores. Rounding the result
  /// to float16 then loses no more than TF32 does in the product that reads it.
  bool is_widened_by_chance(Value root, const Match& found) const {
    const Value values = root.input(found.is_transposed ? 0 : 1);
    const auto is_marked = [](Value x) { return keeps_precision(x.node()); };
    if (found.scores.dtype() != DType::f16 || !values.is(Op::cast) ||
        values.input(0).dtype() != DType::f16 || is_marked(root) ||
        std::ranges::any_of(found.parts, is_marked)) {
      return false;
    }
    for (Value x = root; uses_.count(x) == 1 && !uses_.is_output(x);) {
      const Node& reader = *uses_.readers(x)[0];
      if (!is_view(reader.op)) return reader.op == Op::matmul && !keeps_precision(reader);
      x = reader.result();
    }
    return false;
  }

  /// select(is_nan(p), 0, p)
  bool zeroes_nan(Value x) const {
    return x.is(Op::select) && x.input(0).is(Op::is_nan) && uses_.count(x.input(0)) == 1 &&
           x.input(0).input(0) == x.input(2) && uniform(x.input(1)) == 0 &&
           x.shape() == x.input(2).shape();
  }

  /// The queries can take such a factor, unless they are declared in a type that it may overflow.
  static bool scales_rows(Value x) {
    return x.is(Op::mul) && x.dtype() == DType::f32 && x.input(0).is(Op::matmul) &&
           x.input(0).shape() == x.shape() && x.input(1).dim(-1) == 1 && !as_scaled(x);
  }

  static bool carries_scores(Value x, size_t side) {
    if (only_recasts(x)) return true;
    if (x.input(side).shape() != x.shape()) return false;
    if (x.is(Op::add)) return true;
    // It keeps a sum of masks finite.
    if (x.is(Op::max)) return uniform(x.input(1 - side)).value_or(0) <= kAbsorbing;
    if (const auto scaled = as_scaled(x))
      return scaled->value == x.input(side) && scaled->factor > 0;
    if (!x.is(Op::select) || side == 0) return false;
    const std::optional<double> fill = uniform(x.input(3 - side));
    return fill && is_mask_fill(*fill, x.dtype());
  }

  /// Whether the steps keep their meaning as one additive mask.
  static bool masks_combine(const std::vector<Step>& steps) {
    int masks = 0;
    bool mild = false;
    for (const Step& step : steps) {
      const bool replaces = step.value.is(Op::select);
      if (replaces || step.value.is(Op::add)) ++masks;
      // A milder fill becomes an absorbing one, which only another mask could tell from it.
      mild = mild || (replaces && *uniform(step.value.input(3 - step.side)) > kAbsorbing);
    }
    return !mild || masks == 1;
  }

  bool descend(Value x, Match& found) const {
    if (uses_.count(x) != 1) return false;
    if (x.is(Op::matmul)) {
      found.scores = x;
      return masks_combine(found.steps);
    }
    if (scales_rows(x) && descend(x.input(0), found)) {
      found.scaled_rows = x;
      return true;
    }
    if (found.steps.size() == kMaxSteps || !(is_elementwise(x.op()) || x.is(Op::reshape)))
      return false;
    for (size_t side = 0; side < x.node().inputs.size(); ++side) {
      if (!carries_scores(x, side)) continue;
      found.steps.push_back({x, side});
      if (descend(x.input(side), found)) return true;
      found.steps.pop_back();
    }
    return false;
  }

  Uses uses_;
};

/// Replays the steps on scale * scores + mask, starting from a scale of 1 and no mask.
AttentionOptions scale_and_mask(const Match& found, const Rewriter& into) {
  AttentionOptions options;
  Value& mask = options.mask;
  for (auto step = found.steps.rbegin(); step != found.steps.rend(); ++step) {
    const Value x = step->value;
    if (x.is(Op::reshape)) {
      if (mask) mask = regroup(mask, leading_axes(x.input(0)), leading_axes(x));
    } else if (x.is(Op::add)) {
      const Value term = cast(into[x.input(1 - step->side)], DType::f32);
      mask = mask ? mask + term : term;
    } else if (x.is(Op::max)) {
      if (mask) mask = binary(Op::max, mask, cast(into[x.input(1 - step->side)], DType::f32));
    } else if (x.is(Op::select)) {
      // Far enough below the bound to stay there when it is scaled.
      const double low = std::min(*uniform(x.input(3 - step->side)), 1e4 * kAbsorbing);
      const Value fill = scalar(into.graph(), DType::f32, low);
      const Value kept = mask ? mask : scalar_like(fill, 0);
      const Value condition = into[x.input(0)];
      mask = step->side == 1 ? select(condition, kept, fill) : select(condition, fill, kept);
    } else if (const auto scaled = as_scaled(x)) {
      options.scale *= scaled->factor;
      if (mask) mask = mask * scaled->factor;
    }
  }
  options.zero_masked = found.zero_masked && mask;
  return options;
}

Shape batch_and_heads(const Match& found) {
  const Shape leading = leading_axes(found.scores);
  if (leading.size() < 2) return {product(leading), 1};
  return {product(Shape(leading.begin(), leading.end() - 1)), leading.back()};
}

Value build(Value root, const Match& found, Rewriter& into) {
  into.absorb(found.scores.node());
  for (const Step& step : found.steps) into.absorb(step.value.node());
  for (const Value part : found.parts) into.absorb(part.node());

  Shape heads = batch_and_heads(found);
  if (heads[1].range().low < 1) heads = {product(heads), 1};  // The primitive needs a head.
  const auto operand = [&](Value product, size_t side) {
    return regroup(cast(into[product.input(side)], found.dtype), leading_axes(product), heads);
  };
  Value q = operand(found.scores, 0);
  if (const Value scaled = found.scaled_rows) {
    into.absorb(scaled.node());
    q = q * regroup(into[scaled.input(1)], leading_axes(scaled), heads);
  }
  const Value k = swap_last_axes(operand(found.scores, 1));
  const Value v = found.is_transposed ? swap_last_axes(operand(root, 0)) : operand(root, 1);
  AttentionOptions options = scale_and_mask(found, into);
  if (options.mask) options.mask = regroup(options.mask, leading_axes(found.parts.back()), heads);
  const Value mixed = cast(attention(q, k, v, options), root.dtype());
  return reshape(found.is_transposed ? swap_last_axes(mixed) : mixed, root.shape());
}

}  // namespace

std::shared_ptr<Graph> recognize_attention(const Graph& graph) {
  const Matcher matcher(graph);
  return rewrite_if_needed(graph, [&](const Node& old, Rewriter& into) {
    const std::optional<Match> found = matcher.match(old.result());
    return found ? build(old.result(), *found, into) : Value();
  });
}

}  // namespace tk
