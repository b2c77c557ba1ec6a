#include <algorithm>

#include "base/error.h"
#include "ir/dim_algebra.h"

namespace tk {
namespace {

std::optional<int64_t> value_of(const Atom& atom, const Bindings& bindings) {
  if (atom.kind == Atom::Kind::symbol) return bindings.find(atom.id);
  if (atom.kind == Atom::Kind::index) return std::nullopt;
  const auto a = bindings.try_evaluate(atom.operands.front());
  const auto b = atom.operands.size() == 2 ? bindings.try_evaluate(atom.operands[1]) : a;
  if (!a || !b) return std::nullopt;
  return compute(atom.kind, *a, *b);
}

}  // namespace

int64_t compute(Atom::Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Atom::Kind::div: return floor_div(a, b);
    case Atom::Kind::mod: return floor_mod(a, b);
    case Atom::Kind::min: return std::min(a, b);
    case Atom::Kind::max: return std::max(a, b);
    case Atom::Kind::negative: return a < 0 ? 1 : 0;
    case Atom::Kind::zero: return a == 0 ? 1 : 0;
    default: return a == 1 ? b : a;
  }
}

void Bindings::bind(int symbol, int64_t value) {
  KILN_ASSERT(symbol >= 0);
  if (static_cast<size_t>(symbol) >= values_.size()) values_.resize(symbol + 1);
  values_[symbol] = value;
}

void Bindings::unbind(int symbol) {
  if (find(symbol)) values_[symbol].reset();
  while (!values_.empty() && !values_.back()) values_.pop_back();
}

std::optional<int64_t> Bindings::find(int symbol) const {
  return static_cast<size_t>(symbol) < values_.size() ? values_[symbol] : std::nullopt;
}

std::optional<int64_t> Bindings::try_evaluate(const Dim& dim) const {
  int64_t sum = dim.offset();
  for (const Term& term : dim.terms()) {
    int64_t value = term.coefficient;
    for (const auto& factor : term.factors) {
      const auto part = value_of(*factor, *this);
      if (!part) return std::nullopt;
      value = checked_multiply(value, *part);
    }
    sum = checked_add(sum, value);
  }
  return sum;
}

int64_t Bindings::evaluate(const Dim& dim) const {
  const auto value = try_evaluate(dim);
  if (!value) fail(Fault::invalid_model, "the size {} is used before anything determines it", dim);
  return *value;
}

std::vector<int64_t> Bindings::evaluate(const Dims& dims) const {
  std::vector<int64_t> values;
  evaluate(dims, values);
  return values;
}

void Bindings::evaluate(const Dims& dims, std::vector<int64_t>& values) const {
  values.resize(dims.size());
  std::ranges::transform(dims, values.begin(), [this](const Dim& dim) { return evaluate(dim); });
}

Dim Bindings::substitute(const Dim& dim) const {
  if (const auto value = try_evaluate(dim)) return *value;
  if (values_.empty()) return dim;
  return tk::substitute(dim, [this](const Atom& atom) -> std::optional<Dim> {
    return atom.kind == Atom::Kind::symbol ? find(atom.id) : std::nullopt;
  });
}

}  // namespace tk
