// (normalize(x) * s + t) w = normalize(x) (s w) + t w, for constants. A device can then multiply x
// itself, and scale the rows of the result.

#include <algorithm>
#include <cmath>
#include <utility>

#include "eval/eval.h"
#include "ir/derivation.h"
#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tk {
namespace {

/// Beside a larger product a norm takes no time to speak of, and the copy would cost memory.
constexpr int64_t kMostWeights = int64_t{1} << 24;
constexpr double kLargestScale = 64;

/// A constant that a refit leaves as it is, since it would otherwise have to be given with others.
bool is_settled(Value x) { return x.is(Op::constant) && !is_refittable(*x.constant()); }

/// If `op` applies one value for each column to give `x`, moves on to its input and gives those.
Value take_columnwise(Op op, Value& x) {
  if (!x.is(op) || x.rank() == 0 || !is_settled(x.input(1)) || x.input(0).shape() != x.shape() ||
      x.input(1).dim(-1) != x.dim(-1) || product(x.input(1).shape()) != x.dim(-1)) {
    return {};
  }
  return std::exchange(x, x.input(0)).input(1);
}

/// Whether weights stay well within half precision's range when they take this scale.
bool is_moderate(const Tensor& scale) {
  double squares = 0;
  for (int64_t i = 0; i < scale.size(); ++i) {
    if (!(std::abs(scale.real(i)) <= kLargestScale)) return false;
    squares += scale.real(i) * scale.real(i);
  }
  return squares >= 0x1p-10 * static_cast<double>(scale.size());
}

/// Whether float16 holds its own weights times a moderate scale with all their digits, and holds
/// their product with the shift.
bool stays_in_range(Value weights, Value shift) {
  Graph graph;
  const Value wide = cast(graph.add_input("weights", weights.type()), DType::f32);
  const double largest = largest_magnitude(evaluate(wide.node(), {weights.constant(), 1}));
  double factor = kLargestScale;
  for (int64_t i = 0; shift && i < shift.constant()->size(); ++i)
    factor += std::abs(shift.constant()->real(i));
  return largest >= 0x1p-4 && largest * factor <= 0x1p14;
}

class Folder {
 public:
  explicit Folder(const Graph& graph)
      : uses_(graph), shifts_(graph.value_count()), shifted_(graph.value_count()) {}

  Value fold(Value x, const Rewriter& into) {
    if (x.is(Op::matmul)) return fold_into(x, into);
    if (!x.is(Op::add)) return {};
    for (const int side : {0, 1}) {
      if (shifts_[x.input(side).id()]) return add_residual(x.input(1 - side), x.input(side), into);
    }
    Value sum = x;
    const Value bias = take_columnwise(Op::add, sum);
    if (!bias || !shifted_[sum.id()] || uses_.count(sum) != 1) return {};
    return into[sum].input(0) + (into[sum].input(1) + into[bias]);
  }

 private:
  /// Whether one product reads it, and at most a residual connection beside that.
  bool is_for_product(Value x) const {
    const auto adds = [](const Node* reader) { return reader->op == Op::add; };
    return uses_.count(x) == 1 ||
           (uses_.count(x) == 2 && std::ranges::any_of(uses_.readers(x), adds));
  }

  /// Weights that are declared in float16 are rounded a second time. In bfloat16 they have too few
  /// digits for that.
  bool can_take_scale(Value weights) const {
    const DType dtype = weights.dtype();
    return (dtype == DType::f16 || dtype == DType::f32) && is_settled(weights) &&
           uses_.count(weights) == 1 && weights.constant()->size() <= kMostWeights &&
           product(weights.shape()) == weights.dim(-2) * weights.dim(-1);
  }

  /// The shift joins the bias of the other term, so that an epilogue loads one vector less.
  Value add_residual(Value term, Value norm, const Rewriter& into) const {
    Value product = term;
    const Value bias = take_columnwise(Op::add, product);
    if (!bias || uses_.count(term) != 1) return {};
    return into[product] + (into[bias] + into[norm.input(1)]) + into[norm.input(0)];
  }

  Value fold_into(Value product, const Rewriter& into) {
    const Value rows = product.input(0);
    const Value weights = product.input(1);
    if (!can_take_scale(weights)) return {};
    Value norm = rows.is(Op::reshape) && uses_.count(rows) == 1 ? rows.input(0) : rows;
    if (!is_for_product(norm) || norm.rank() == 0 || norm.dim(-1) != rows.dim(-1)) return {};
    const Value whole = norm;
    const Value shift = take_columnwise(Op::add, norm);
    if (shift && uses_.count(norm) != 1) return {};
    const Value scale = take_columnwise(Op::mul, norm);
    if (!scale || !norm.is(Op::normalize) || uses_.count(norm) != 1 ||
        !is_moderate(*scale.constant())) {
      return {};
    }
    if (weights.dtype() == DType::f16 &&
        (keeps_precision(product.node()) || !stays_in_range(weights, shift)))
      return {};

    const auto as_row = [&](Value vector) {
      Shape shape(weights.rank(), 1);
      shape.back() = vector.dim(-1);
      return reshape(into[vector], shape);
    };
    const Value column = move_axis(as_row(scale), weights.rank() - 1, weights.rank() - 2);
    const Value result = matmul(reshape(into[norm], rows.shape()), into[weights] * column);
    shifts_[whole.id()] = shifted_[product.id()] = static_cast<bool>(shift);
    return shift ? result + matmul(as_row(shift), into[weights]) : result;
  }

  Uses uses_;
  std::vector<bool> shifts_;   ///< It adds the shift of a norm that was folded.
  std::vector<bool> shifted_;  ///< It became a product plus a bias.
};

}  // namespace

std::shared_ptr<Graph> fold_norm_scales(const Graph& graph) {
  Folder folder(graph);
  return rewrite_if_needed(
      graph, [&](const Node& old, Rewriter& into) { return folder.fold(old.result(), into); });
}

}  // namespace tk
