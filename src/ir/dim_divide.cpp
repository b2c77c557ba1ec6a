// Division and remainder. These rules are what turns a chain of reshapes back into plain strides.

#include <algorithm>
#include <numeric>

#include "ir/dim_algebra.h"

namespace tk {
namespace {

using Kind = Atom::Kind;
constexpr int64_t kUnbounded = Range::kUnbounded;

bool before(const std::shared_ptr<const Atom>& a, const std::shared_ptr<const Atom>& b) {
  return compare(*a, *b) < 0;
}

Term leading_term(const Dim& dim) {
  return dim.is_constant() ? Term{dim.offset(), {}} : dim.terms()[0];
}

bool is_monomial(const Dim& dim) {
  return dim.is_constant() || (dim.terms().size() == 1 && dim.offset() == 0);
}

/// dividend = quotient * divisor + rest, with all in the quotient that visibly divides.
struct Split {
  Dim quotient;
  Dim rest;
};

Split split(const Dim& dividend, const Dim& divisor) {
  const Term lead = leading_term(divisor);
  std::vector<Term> parts;
  for (const Term& term : dividend.terms()) {
    const auto& factors = term.factors;
    if (floor_mod(term.coefficient, lead.coefficient) != 0 ||
        !std::includes(factors.begin(), factors.end(), lead.factors.begin(), lead.factors.end(),
                       before)) {
      continue;
    }
    Term& part = parts.emplace_back(Term{floor_div(term.coefficient, lead.coefficient), {}});
    std::set_difference(factors.begin(), factors.end(), lead.factors.begin(), lead.factors.end(),
                        std::back_inserter(part.factors), before);
    if (is_monomial(divisor)) continue;
    // Long division, one term at a time, for as long as it makes the rest simpler.
    const Dim digit = to_dim(part);
    const Dim rest = dividend - digit * divisor;
    parts.clear();
    if (complexity(rest) >= complexity(dividend)) continue;
    const Split next = split(rest, divisor);
    return {digit + next.quotient, next.rest};
  }
  const int64_t whole = divisor.is_constant() ? floor_div(dividend.offset(), divisor.offset()) : 0;
  const Dim quotient = DimAlgebra::sum(std::move(parts), whole);
  return {quotient, dividend - quotient * divisor};
}

bool is_below(const Dim& rest, const Dim& divisor) {
  return rest == 0 || (rest.range().low >= 0 && provably_at_most(rest, divisor - 1));
}

/// dividend = factor * high + low, where the factor divides the divisor and 0 <= low < factor.
struct Digits {
  Dim factor;
  Dim high;
  Dim low;
  Dim base;  ///< divisor / factor
};

std::optional<Digits> split_digits(const Dim& dividend, const Dim& divisor) {
  int64_t content = divisor.offset();
  for (const Term& term : divisor.terms()) {
    if (term.coefficient <= -kUnbounded) return std::nullopt;
    content = std::gcd(content, term.coefficient);
  }
  const Term lead = leading_term(divisor);
  for (const Term& term : dividend.terms()) {
    if (term.coefficient <= -kUnbounded) continue;
    Term common{std::gcd(term.coefficient, content), {}};
    if (is_monomial(divisor)) {
      std::set_intersection(term.factors.begin(), term.factors.end(), lead.factors.begin(),
                            lead.factors.end(), std::back_inserter(common.factors), before);
    }
    const Dim factor = to_dim(common);
    if (factor == 1 || factor == divisor || factor.range().low < 0) continue;
    const auto [high, low] = split(dividend, factor);
    if (is_below(low, factor)) return Digits{factor, high, low, split(divisor, factor).quotient};
  }
  return std::nullopt;
}

/// A term of `dim` that is one atom of `kind`, with a divisor that is not negative.
const Term* find_lone(const Dim& dim, Kind kind) {
  for (const Term& term : dim.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.coefficient == 1 && term.factors.size() == 1 && atom.kind == kind &&
        atom.operands[1].range().low >= 0) {
      return &term;
    }
  }
  return nullptr;
}

Range quotient_range(Range dividend, Range divisor) {
  if (divisor.low < 0) return Range::any();
  const int64_t least = std::max<int64_t>(divisor.low, 1);
  const int64_t most = std::max(divisor.high, least);
  Range range{floor_div(dividend.low, dividend.low < 0 ? least : most),
              floor_div(dividend.high, dividend.high < 0 ? most : least)};
  if (dividend.low <= -kUnbounded) range.low = -kUnbounded;
  if (dividend.high == kUnbounded) range.high = kUnbounded;
  if (divisor.low == 0) range = {std::min<int64_t>(range.low, 0), std::max<int64_t>(range.high, 0)};
  return range;
}

/// For a dividend from which nothing more can be split, and a divisor that is not negative.
Dim divide_rest(const Dim& a, const Dim& b) {
  if (is_below(a, b)) return 0;
  if (a == -1) return -1;
  const Range range = quotient_range(a.range(), b.range());
  if (range.low == range.high) return range.low;
  // (f * high + low) / (f * base) = high / base
  if (const auto digits = split_digits(a, b)) return digits->high / digits->base;
  // (x / c + y) / b = (x + y * c) / (c * b)
  if (const Term* term = find_lone(a, Kind::div)) {
    const Dims& inner = term->factors[0]->operands;
    const Dim others = a - to_dim(*term);
    if (others.is_constant() && (inner[1].range().high < (1 << 30) || !inner[1].is_constant())) {
      return (inner[0] + others * inner[1]) / (inner[1] * b);
    }
  }
  // (x % (k * b)) / b = (x / b) % k
  if (const Atom* atom = a.atom(); atom != nullptr && find_lone(a, Kind::mod) != nullptr) {
    const auto [k, rest] = split(atom->operands[1], b);
    if (rest == 0) return (atom->operands[0] / b) % k;
  }
  return DimAlgebra::wrap({Kind::div, 0, {}, {a, b}, range});
}

}  // namespace

int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_multiply(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

Dim operator/(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_div(a.offset(), b.offset());
  if (b == 0 || b == 1) return a * b;
  if (b.range().high < 0) return -a / -b;
  const auto [quotient, rest] = split(a, b);
  if (rest == 0) return quotient;
  if (b.range().low < 0) return DimAlgebra::wrap({Kind::div, 0, {}, {a, b}, Range::any()});
  return quotient + divide_rest(rest, b);
}

Dim operator%(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_mod(a.offset(), b.offset());
  if (b == 0 || b == 1) return 0;
  const Dim rest = split(a, b).rest;
  if (rest == 0) return 0;
  if (b.range().low < 0) return DimAlgebra::wrap({Kind::mod, 0, {}, {rest, b}, Range::any()});
  if (is_below(rest, b)) return rest;
  if (const Range range = quotient_range(rest.range(), b.range()); range.low == range.high) {
    return rest - b * range.low;
  }
  // (f * high + low) % (f * base) = f * (high % base) + low
  if (const auto digits = split_digits(rest, b)) {
    return digits->factor * (digits->high % digits->base) + digits->low;
  }
  // (x % (k * b) + y) % b = (x + y) % b
  if (const Term* term = find_lone(rest, Kind::mod)) {
    const Dims& inner = term->factors[0]->operands;
    if (split(inner[1], b).rest == 0) return (rest - to_dim(*term) + inner[0]) % b;
  }
  const int64_t most = b.range().high;
  const Range range{0, most == kUnbounded ? most : std::max<int64_t>(most - 1, 0)};
  return DimAlgebra::wrap({Kind::mod, 0, {}, {rest, b}, range});
}

Dim ceil_div(const Dim& a, const Dim& b) {
  return b.range().low >= 0 ? (a + b - 1) / b : -(-a / b);
}

}  // namespace tk
