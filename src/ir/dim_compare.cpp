// Order between expressions, and the operations that it decides: min, max, tests and broadcasts.

#include <algorithm>

#include "base/error.h"
#include "ir/dim_algebra.h"

namespace tk {
namespace {

using Kind = Atom::Kind;

Dim highest(const Dim& dim);

/// An upper bound in terms of extents and divisors, which says more than a numeric one.
Dim highest(const std::shared_ptr<const Atom>& atom) {
  const Dims& operands = atom->operands;
  if (atom->kind == Kind::index) return operands[0] - 1;
  if (atom->kind == Kind::mod && operands[1].range().low >= 0) return operands[1] - 1;
  if (atom->kind == Kind::div && operands[1].range().low >= 0) {
    return highest(operands[0]) / operands[1];
  }
  return to_dim({1, {atom}});
}

Dim highest(const Dim& dim) {
  Dim bound = dim.offset();
  for (const Term& term : dim.terms()) {
    const bool grows = term.coefficient > 0 &&
                       std::all_of(term.factors.begin(), term.factors.end(),
                                   [](const auto& factor) { return factor->range.low >= 0; });
    Dim part = grows ? term.coefficient : to_dim(term);
    if (grows) {
      for (const auto& factor : term.factors) part = part * highest(factor);
    }
    bound = bound + part;
  }
  return bound;
}

bool never_positive(const Dim& dim, int depth) {
  const Range range = dim.range();
  if (range.high <= 0) return true;
  if (range.low > 0 || depth == 0) return false;
  // min(x, y) and -max(x, y) are bounded above by either operand.
  for (const Term& term : dim.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() != 1 || atom.kind != (term.coefficient > 0 ? Kind::min : Kind::max)) {
      continue;
    }
    for (const Dim& operand : atom.operands) {
      if (never_positive(dim - to_dim(term) + operand * term.coefficient, depth - 1)) return true;
    }
  }
  return highest(dim).range().high <= 0;
}

/// A commutative atom, with its operands in canonical order.
Dim unordered(Kind kind, const Dim& a, const Dim& b, Range range) {
  const bool keep = std::pair(a.is_constant(), a.hash()) < std::pair(b.is_constant(), b.hash());
  return DimAlgebra::wrap({kind, 0, {}, keep ? Dims{a, b} : Dims{b, a}, range});
}

bool excludes(Range range, int64_t value) { return value < range.low || value > range.high; }

/// Whether `a` is min(b, c) with c > 1, and so is 1 only where `b` is.
bool is_capped(const Dim& a, const Dim& b) {
  const Atom* atom = a.atom();
  if (atom == nullptr || atom->kind != Kind::min) return false;
  const Dims& operands = atom->operands;
  return (operands[0] == b && operands[1].range().low > 1) ||
         (operands[1] == b && operands[0].range().low > 1);
}

Dim is_negative(const Dim& dim) {
  if (provably_at_most(dim, -1)) return 1;
  if (provably_at_most(0, dim)) return 0;
  // x < 0 exactly where x / g < 0, and dividing can drop small terms: 8i + lane < 64 is i < 8.
  for (const Term& term : dim.terms()) {
    if (term.coefficient <= 1) continue;
    const Dim reduced = dim / term.coefficient;
    if (complexity(reduced) < complexity(dim)) return is_negative(reduced);
  }
  return DimAlgebra::wrap({Kind::negative, 0, {}, {dim}, {0, 1}});
}

}  // namespace

bool provably_at_most(const Dim& a, const Dim& b) {
  const Range x = a.range();
  const Range y = b.range();
  if (b.is_constant() ? x.high <= y.low : x.high != Range::kUnbounded && x.high <= y.low)
    return true;
  if (x.low > y.high || x.low == Range::kUnbounded || y.high <= -Range::kUnbounded) return false;
  return never_positive(a - b, 3);
}

Dim min(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return a;
  if (provably_at_most(b, a)) return b;
  const Range x = a.range();
  const Range y = b.range();
  return unordered(Kind::min, a, b, {std::min(x.low, y.low), std::min(x.high, y.high)});
}

Dim max(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return b;
  if (provably_at_most(b, a)) return a;
  const Range x = a.range();
  const Range y = b.range();
  return unordered(Kind::max, a, b, {std::max(x.low, y.low), std::max(x.high, y.high)});
}

Dim less(const Dim& a, const Dim& b) {
  if (a.range().high < b.range().low) return 1;
  if (provably_at_most(b, a)) return 0;
  return is_negative(a - b);
}

Dim less_equal(const Dim& a, const Dim& b) { return 1 - less(b, a); }

Dim equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  if (a.range().high < b.range().low || b.range().high < a.range().low) return 0;
  Dim difference = a - b;
  if (excludes(difference.range(), 0)) return 0;
  if (difference.is_constant()) return 1;
  if (difference.terms()[0].coefficient < 0) difference = -difference;
  return DimAlgebra::wrap({Kind::zero, 0, {}, {difference}, {0, 1}});
}

Dim select(const Dim& condition, const Dim& a, const Dim& b) {
  if (condition.is_constant()) return condition == 0 ? b : a;
  return a == b ? a : condition * a + (1 - condition) * b;
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1 || excludes(a.range(), 1) || is_capped(b, a)) {
    return b.is_constant() && b != 1 ? b : a;
  }
  if (a == 1 || excludes(b.range(), 1) || is_capped(a, b)) return b;
  for (const auto& [outer, inner] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    const Atom* atom = outer->atom();
    if (atom != nullptr && atom->kind == Kind::broadcast &&
        (atom->operands[0] == *inner || atom->operands[1] == *inner)) {
      return *outer;
    }
  }
  const Range x = a.range();
  const Range y = b.range();
  return unordered(Kind::broadcast, a, b, {std::min(x.low, y.low), std::max(x.high, y.high)});
}

Dim combine(Atom::Kind kind, const Dims& operands) {
  const bool is_test = kind == Kind::negative || kind == Kind::zero;
  if (operands.size() == (is_test ? 1U : 2U)) {
    const Dim& a = operands.front();
    const Dim& b = operands.back();
    switch (kind) {
      case Kind::div: return a / b;
      case Kind::mod: return a % b;
      case Kind::min: return min(a, b);
      case Kind::max: return max(a, b);
      case Kind::negative: return less(a, 0);
      case Kind::zero: return equal(a, 0);
      case Kind::broadcast: return broadcast(a, b);
      default: break;
    }
  }
  fail(Fault::invalid_model, "a size has operation {} with {} operands", static_cast<int>(kind),
       operands.size());
}

}  // namespace tk
