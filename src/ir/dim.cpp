// The polynomial form of a `Dim`: sums, products, bounds, substitution and printing.

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "ir/dim_algebra.h"

namespace tk {
namespace {

constexpr int kMaxComplexity = 2000;
constexpr int64_t kUnbounded = Range::kUnbounded;

using Factor = std::shared_ptr<const Atom>;

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -kUnbounded, kUnbounded));
}

Range add(Range a, Range b) {
  const bool no_low = a.low <= -kUnbounded || b.low <= -kUnbounded;
  const bool no_high = a.high == kUnbounded || b.high == kUnbounded;
  return {no_low ? -kUnbounded : saturate(__int128{a.low} + b.low),
          no_high ? kUnbounded : saturate(__int128{a.high} + b.high)};
}

Range multiply(Range a, Range b) {
  const auto [low, high] =
      std::minmax({saturate(__int128{a.low} * b.low), saturate(__int128{a.low} * b.high),
                   saturate(__int128{a.high} * b.low), saturate(__int128{a.high} * b.high)});
  return {low, high};
}

int compare(const std::vector<Factor>& a, const std::vector<Factor>& b) {
  if (a.size() != b.size()) return a.size() > b.size() ? -1 : 1;
  for (size_t i = 0; i < a.size(); ++i) {
    if (const int order = tk::compare(*a[i], *b[i])) return order;
  }
  return 0;
}

/// Its terms, with the offset as one more.
std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms = dim.terms();
  if (dim.offset() != 0) terms.push_back({dim.offset(), {}});
  return terms;
}

std::string to_string(const Atom& atom) {
  const auto operand = [&](size_t i) {
    const Dim& dim = atom.operands[i];
    return dim.is_constant() || dim.atom() != nullptr ? to_string(dim) : str("({})", dim);
  };
  switch (atom.kind) {
    case Atom::Kind::symbol:
    case Atom::Kind::index: return atom.name;
    case Atom::Kind::div: return str("({} / {})", operand(0), operand(1));
    case Atom::Kind::mod: return str("({} % {})", operand(0), operand(1));
    case Atom::Kind::min: return str("min({})", join(atom.operands));
    case Atom::Kind::max: return str("max({})", join(atom.operands));
    case Atom::Kind::negative: return str("({} < 0)", atom.operands[0]);
    case Atom::Kind::zero: return str("({} == 0)", atom.operands[0]);
    case Atom::Kind::broadcast: return str("broadcast({})", join(atom.operands));
  }
  return {};
}

bool is_variable(const Atom& atom) { return atom.kind <= Atom::Kind::index; }

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) {
    fail(Fault::unsupported, "the size {} + {} does not fit in 64 bits", a, b);
  }
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) {
    fail(Fault::unsupported, "the size {} * {} does not fit in 64 bits", a, b);
  }
  return result;
}

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  const auto order = std::tie(a.kind, a.id, a.hash) <=> std::tie(b.kind, b.id, b.hash);
  if (order != 0) return order < 0 ? -1 : 1;
  if (a.kind == Atom::Kind::symbol || (a.name == b.name && a.operands == b.operands)) return 0;
  return to_string(a).compare(to_string(b));
}

Dim DimAlgebra::sum(std::vector<Term> terms, int64_t offset) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return compare(a.factors, b.factors) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset = checked_add(offset, term.coefficient);
    } else if (!merged.empty() && compare(merged.back().factors, term.factors) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  Dim result(offset);
  if (merged.empty()) return result;

  Dim::Sum sum{std::move(merged), {0, 0}};
  for (const Term& term : sum.terms) {
    Range range{term.coefficient, term.coefficient};
    sum.hash = hash_combine(sum.hash, term.coefficient);
    for (const Factor& factor : term.factors) {
      range = multiply(range, factor->range);
      sum.hash = hash_combine(sum.hash, factor->hash);
    }
    sum.range = add(sum.range, range);
  }
  result.sum_ = std::make_shared<const Dim::Sum>(std::move(sum));
  if (complexity(result) > kMaxComplexity) {
    fail(Fault::unsupported, "a size is an expression of more than {} parts", kMaxComplexity);
  }
  return result;
}

Dim DimAlgebra::wrap(Atom atom) {
  atom.hash = hash_combine(static_cast<uint64_t>(atom.kind), atom.id);
  if (atom.kind == Atom::Kind::index) atom.hash = hash_combine(atom.hash, digest(atom.name).low);
  for (const Dim& operand : atom.operands) {
    atom.hash = hash_combine(atom.hash, operand.hash());
    if (!is_variable(atom)) atom.size += complexity(operand);
  }
  return sum({{1, {std::make_shared<const Atom>(std::move(atom))}}}, 0);
}

Dim DimAlgebra::shifted(const Dim& dim, int64_t amount) {
  Dim result = dim;
  result.offset_ = checked_add(dim.offset_, amount);
  return result;
}

Dim Dim::symbol(int id, std::string name, Range range) {
  return DimAlgebra::wrap({Atom::Kind::symbol, id, std::move(name), {}, range});
}

Dim Dim::index(std::string name, const Dim& extent) {
  const int64_t high = extent.range().high;
  if (high <= 1) return 0;
  const Range range{0, high == kUnbounded ? high : high - 1};
  return DimAlgebra::wrap({Atom::Kind::index, 0, std::move(name), {extent}, range});
}

int64_t Dim::value() const {
  if (sum_) fail(Fault::unsupported, "{} must be known when the engine is built", *this);
  return offset_;
}

const Atom* Dim::atom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

std::optional<int> Dim::symbol_id() const {
  const Atom* single = atom();
  if (single == nullptr || single->kind != Atom::Kind::symbol) return std::nullopt;
  return single->id;
}

const std::vector<Term>& Dim::terms() const {
  static const std::vector<Term> none;
  return sum_ ? sum_->terms : none;
}

Range Dim::range() const {
  return sum_ ? add(sum_->range, {offset_, offset_}) : Range{offset_, offset_};
}

uint64_t Dim::hash() const { return hash_combine(sum_ ? sum_->hash : 0, offset_); }

bool operator==(const Dim& a, const Dim& b) {
  if (a.offset_ != b.offset_) return false;
  if (a.sum_ == b.sum_) return true;
  return a.hash() == b.hash() && std::equal(a.terms().begin(), a.terms().end(), b.terms().begin(),
                                            b.terms().end(), [](const Term& x, const Term& y) {
                                              return x.coefficient == y.coefficient &&
                                                     compare(x.factors, y.factors) == 0;
                                            });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant()) return DimAlgebra::shifted(b, a.offset());
  if (b.is_constant()) return DimAlgebra::shifted(a, b.offset());
  std::vector<Term> terms = a.terms();
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return DimAlgebra::sum(std::move(terms), checked_add(a.offset(), b.offset()));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.offset(), b.offset());
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  const std::vector<Term> right = all_terms(b);
  for (const Term& x : all_terms(a)) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(Term{checked_multiply(x.coefficient, y.coefficient), {}});
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(term.factors),
                 [](const Factor& p, const Factor& q) { return compare(*p, *q) < 0; });
    }
  }
  return DimAlgebra::sum(std::move(terms), 0);
}

Dim product(const Dims& dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dim to_dim(const Term& term) { return DimAlgebra::sum({term}, 0); }

int complexity(const Dim& dim) {
  int count = 0;
  for (const Term& term : dim.terms()) {
    for (const Factor& factor : term.factors) count += factor->size;
  }
  return count;
}

Dim substitute(const Dim& dim, const std::function<std::optional<Dim>(const Atom&)>& replace) {
  Dim result = dim.offset();
  for (const Term& term : dim.terms()) {
    Dim value = term.coefficient;
    for (const Factor& factor : term.factors) {
      if (is_variable(*factor)) {
        const std::optional<Dim> replacement = replace(*factor);
        value = value * (replacement ? *replacement : to_dim({1, {factor}}));
        continue;
      }
      Dims operands;
      for (const Dim& operand : factor->operands) operands.push_back(substitute(operand, replace));
      value = value * combine(factor->kind, operands);
    }
    result = result + value;
  }
  return result;
}

void for_each_variable(const Dim& dim, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : dim.terms()) {
    for (const Factor& factor : term.factors) {
      if (is_variable(*factor)) {
        visit(*factor);
      } else {
        for (const Dim& operand : factor->operands) for_each_variable(operand, visit);
      }
    }
  }
}

std::string to_string(const Dim& dim) {
  std::string text;
  for (const Term& term : all_terms(dim)) {
    std::string digits = std::to_string(term.coefficient);
    const bool negative = term.coefficient < 0;
    if (negative) digits.erase(0, 1);
    std::vector<std::string> parts;
    if (digits != "1" || term.factors.empty()) parts.push_back(digits);
    for (const Factor& factor : term.factors) parts.push_back(to_string(*factor));
    if (text.empty()) {
      text = negative ? "-" : "";
    } else {
      text += negative ? " - " : " + ";
    }
    text += join(parts, " * ");
  }
  return text.empty() ? "0" : text;
}

}  // namespace tk
